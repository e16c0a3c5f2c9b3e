"""What we added to the paper. docs/method.md gives the reason for each."""
