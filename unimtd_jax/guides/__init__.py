"""What a recording says about its own gaps. Arrays in, arrays out, and no weights."""
