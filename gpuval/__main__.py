from gpuval.cli.main import main

main()
