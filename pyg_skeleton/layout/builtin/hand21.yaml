# One hand, in the order of MediaPipe and OpenPose. Finger joints are numbered from the palm.
name: hand21
root: wrist
joints: [
  wrist, thumb_1, thumb_2, thumb_3, thumb_4, index_1, index_2, index_3, index_4, middle_1,
  middle_2, middle_3, middle_4, ring_1, ring_2, ring_3, ring_4, pinky_1, pinky_2, pinky_3,
  pinky_4,
]
bones: [
  [wrist, thumb_1], [thumb_1, thumb_2], [thumb_2, thumb_3], [thumb_3, thumb_4], [wrist, index_1],
  [index_1, index_2], [index_2, index_3], [index_3, index_4], [wrist, middle_1],
  [middle_1, middle_2], [middle_2, middle_3], [middle_3, middle_4], [wrist, ring_1],
  [ring_1, ring_2], [ring_2, ring_3], [ring_3, ring_4], [wrist, pinky_1], [pinky_1, pinky_2],
  [pinky_2, pinky_3], [pinky_3, pinky_4],
]
