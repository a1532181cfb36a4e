package shard

// Leap is how far a counter moves on when a shard goes on from a copy that may be old, as after
// a recovery or a restore. It assumes that the lost history used fewer numbers than this.
const Leap = 1 << 32
