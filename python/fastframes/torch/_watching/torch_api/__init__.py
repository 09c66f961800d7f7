"""What a watcher knows of torch: the dispatcher, operators and tensors."""
