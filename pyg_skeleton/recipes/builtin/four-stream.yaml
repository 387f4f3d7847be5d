# The four streams that ST-GCN++ and CTR-GCN report, with pyskl's weights, for any model.
ensemble: [joint, bone, joint_motion, bone_motion]
ensemble_weights: [2.0, 2.0, 1.0, 1.0]
