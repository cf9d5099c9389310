"""The offline step: read a graph, cluster it with METIS and write a store."""
