// Package budget bounds the memory that a node spends on its clients.
//
// A request whose size is known before it is read waits for its bytes and then takes them. Any other is a Body.
// A reply's size is known only once it has been built. If it does not fit then, its maker drops
// it, waits while holding nothing, and builds it again. So nobody who holds memory waits for
// anything but its own client, and a Watch ends that wait.
//
// Lock order: Watch.mu is held while Watch.Cut runs. Budget.mu is never held while waiting.
package budget
