"""What the end-to-end tests share: the binaries, independent readers, workloads and faults."""
