"""Whether costs stay flat as work grows: python -m benchmarks.scale [NAME...] [--workflows FOLDER]"""
