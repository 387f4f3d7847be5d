# 2s-AGCN's two streams, joints and bones, with four narrow blocks.
model: agcn
ensemble: [joint, bone]
