"""Starts, ties and ends child processes, and holds all the code that depends on how Linux does that.

| Module        | Its job                                                                    |
| `child`       | start a process, tie it to this one, and end it; the only module that does |
| `programs`    | run a program to its end and collect its output                            |
| `helpers`     | run a Python function of ours in a child process                           |
| `time_limits` | decide when a child has had its time, however busy the machine is          |
| `signals`     | treat SIGTERM and SIGHUP as Ctrl-C, and name the signal that ended a child |
| `cpu_timer`   | interrupt Python code that computes for long                               |
| `forks`       | keep a forked process away from its parent's children                      |
| `streams`     | reach the socket and the log that a child is given                         |
| `cores`       | count the CPU cores that this process may use                              |
"""
