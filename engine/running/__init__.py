"""What acts on a simulation as it runs: the script, the random draws and the watch for failures."""
