// Package demo runs a small imaginary shop on a store, so that the console has something to show.
//
// Orders arrive in waves, and some are sent twice. Billing keeps up. Shipping works in shifts,
// so it falls behind and holds data back. Refunds go through a queue, where some are retried and some die.
// Every name starts with "demo", and retention bounds the disk.
package demo
