# A small ST-GCN of four blocks.
model: stgcn
