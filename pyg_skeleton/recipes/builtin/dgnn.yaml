# DGNN's spatial and motion streams, with four narrow blocks.
model: dgnn
ensemble: [joint, joint_motion]
