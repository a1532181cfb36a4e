// Package certs gives TLS configurations whose certificates follow their files, so
// that a renewed one is used without a restart.
//
// The files are looked at during a handshake, at most once a second; there is no goroutine.
// While they cannot be loaded, as halfway through a renewal, the last good ones serve.
//
// Source.mu is the only lock, and is held while the files are read.
package certs
