package main

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A rawConn carries ready-made Kafka requests to the first node.
type rawConn struct {
	net.Conn
	in    *bufio.Reader
	size  [4]byte
	reply []byte
}

func frameOf(req kmsg.Request) []byte {
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID("bench")).AppendRequest(nil, req, 0)
}

// dial returns a connection that is closed on cleanup.
func (t *Trial) dial() (*rawConn, error) {
	conn, err := net.Dial("tcp", t.Servers[0].Addr)
	if err != nil {
		return nil, err
	}
	t.Cleanup(conn.Close)
	deadline, _ := t.Ctx.Deadline()
	return &rawConn{Conn: conn, in: bufio.NewReader(conn)}, conn.SetDeadline(deadline)
}

// readFrame returns the next reply, which is valid until the next call.
func (c *rawConn) readFrame() ([]byte, error) {
	if _, err := io.ReadFull(c.in, c.size[:]); err != nil {
		return nil, err
	}
	n := int(binary.BigEndian.Uint32(c.size[:]))
	c.reply = slices.Grow(c.reply[:0], n)[:n]
	_, err := io.ReadFull(c.in, c.reply)
	return c.reply, err
}
