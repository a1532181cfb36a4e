package shard

// Leap is how far a counter moves on when a shard goes on from a copy that may be old, as after
// a recovery or a restore. The lost history is taken to have given out fewer numbers than this.
const Leap = 1 << 32
