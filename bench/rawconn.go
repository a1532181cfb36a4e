package main

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A rawConn carries ready-made Kafka requests to one node.
type rawConn struct {
	net.Conn
	in    *bufio.Reader
	size  [4]byte
	reply []byte
}

func frameOf(req kmsg.Request) []byte {
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID("bench")).AppendRequest(nil, req, 0)
}

// dial returns a connection to the first node. It is closed on cleanup.
func (t *Trial) dial() (*rawConn, error) { return t.dialNode(0) }

// leaders returns the place in t.Servers of each partition's leader.
func (t *Trial) leaders(topic string) (map[int]int, error) {
	cl, err := t.Client()
	if err != nil {
		return nil, err
	}
	m, err := kadm.NewClient(cl).Metadata(t.Ctx, topic)
	leaders := map[int]int{}
	for index, p := range m.Topics[topic].Partitions {
		leaders[int(index)] = max(int(p.Leader)-1, 0)
	}
	return leaders, err
}

func (t *Trial) dialNode(node int) (*rawConn, error) {
	conn, err := net.Dial("tcp", t.Servers[node].Addr)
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
