"""What all analysis is made of: columns, intervals, distributions, samples and names."""
