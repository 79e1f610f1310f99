"""What is proved of the families: that they exist at every size, are stuck, and mislead each diagnostic."""
