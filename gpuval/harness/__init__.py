"""Makes Jobs for a shader that has no test: fills its interface, instruments it and steers its inputs."""
