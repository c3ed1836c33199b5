"""What a user asks for: read the experiment file, prepare, plan, train, evaluate, load."""
