# An example layout file, with two connected components. Only `joints` is required.
name: two_arms
joints: [l_shoulder, l_elbow, l_wrist, r_shoulder, r_elbow, r_wrist]
bones: [[l_shoulder, l_elbow], [l_elbow, l_wrist], [r_shoulder, r_elbow], [r_elbow, r_wrist]]
root: [l_shoulder, r_shoulder]
# Not needed where names differ only in "left" and "right".
mirror: [[l_shoulder, r_shoulder], [l_elbow, r_elbow], [l_wrist, r_wrist]]
