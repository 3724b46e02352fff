"""`memrm`: a pretrained encoder that reads notes against what they stand for."""
