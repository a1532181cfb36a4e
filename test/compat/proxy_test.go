package compat

import (
	"encoding/binary"
	"io"
	"net"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/testkit/testrig"
)

// startProxy listens on a new loopback port and joins each connection to target.
// carry moves the bytes of one direction, and returns when either side ends.
func startProxy(t *testing.T, target string, carry func(client net.Conn, toServer bool, dst io.Writer, src io.Reader)) (addr string) {
	port, err := testrig.ReservePorts()
	must(t, err)
	l, err := net.Listen("tcp", testrig.Loopback(port))
	must(t, err)
	t.Cleanup(func() { l.Close() })
	serve := func(client net.Conn) {
		defer client.Close()
		server, err := net.Dial("tcp", target)
		if err != nil {
			return
		}
		defer server.Close()
		go func() {
			carry(client, false, client, server)
			client.Close()
		}()
		carry(client, true, server, client)
	}
	go func() {
		for {
			client, err := l.Accept()
			if err != nil {
				return
			}
			go serve(client)
		}
	}()
	return l.Addr().String()
}

// A fetchCounter counts Fetch requests by client ID.
type fetchCounter struct {
	mu     sync.Mutex
	counts map[string]int
}

// intercept makes each node advertise a proxy that counts.
func (f *fetchCounter) intercept(t *testing.T) func(testrig.Cluster) {
	f.counts = map[string]int{}
	return func(nodes testrig.Cluster) {
		for _, n := range nodes {
			n.Argv = append(n.Argv, "--advertise", startProxy(t, n.Addr, f.carry))
		}
	}
}

func (f *fetchCounter) carry(_ net.Conn, toServer bool, dst io.Writer, src io.Reader) {
	if !toServer {
		_, _ = io.Copy(dst, src) // An error only ends the connection.
		return
	}
	for {
		frame := make([]byte, 4)
		if _, err := io.ReadFull(src, frame); err != nil {
			return
		}
		frame = append(frame, make([]byte, binary.BigEndian.Uint32(frame))...)
		if _, err := io.ReadFull(src, frame[4:]); err != nil {
			return
		}
		if header := (kbin.Reader{Src: frame[4:]}); header.Int16() == kmsg.Fetch.Int16() {
			header.Span(6) // The version and the correlation ID.
			f.mu.Lock()
			f.counts[header.String()]++
			f.mu.Unlock()
		}
		if _, err := dst.Write(frame); err != nil {
			return
		}
	}
}

func (f *fetchCounter) count(clientID string) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.counts[clientID]
}
