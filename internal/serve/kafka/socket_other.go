//go:build !linux

package kafka

import (
	"net"
	"os"
)

// socket is never made on this system, so connections use net.Conn alone.
type socket struct{}

func newSocket(net.Conn) *socket { return nil }

func (*socket) read(*input) (int, error)                   { panic("kafka: no socket") }
func (*socket) trySend([]byte, bool) int                   { panic("kafka: no socket") }
func (*socket) sendFile(*os.File, int64, int) (int, error) { panic("kafka: no socket") }
