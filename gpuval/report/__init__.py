"""Terminal, JSON, JUnit and HTML reports, all made from Results."""
