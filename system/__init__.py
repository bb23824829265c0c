"""What featherlite needs from the operating system and from Python itself: cores, threads, forks and memory."""
