"""One module for each command, or group of commands. Each imports heavy things only when it runs."""
