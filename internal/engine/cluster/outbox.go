package cluster

import (
	"encoding/binary"
	"hash/crc32"
	"net"
	"sync"

	pb "go.etcd.io/raft/v3/raftpb"
)

const (
	// frameBytes is the size at which a sender starts another frame.
	frameBytes = 512 << 10
	// borrowBytes is the size from which an entry is written from where it lies, and not copied into its frame.
	borrowBytes = 8 << 10
)

// outbox holds the messages that wait for one connection. It has a lock of its own, so that its
// sender never takes the driver's.
//
// Pings, heartbeats, votes and answers go out with the next frame, past any entries that wait.
// All other messages keep their order.
type outbox struct {
	conn net.Conn

	mu              sync.Mutex
	urgent, ordered []message
	bytes           int64
	closed          bool
}

func (m message) urgent() bool {
	return m.kind == kindPing || m.kind == kindRaft && m.raft.GetType() != pb.MsgApp
}

func (o *outbox) add(m message) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.bytes += m.bytes(); m.urgent() {
		o.urgent = append(o.urgent, m)
	} else {
		o.ordered = append(o.ordered, m)
	}
}

func (o *outbox) size() int64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.bytes
}

// close drops what waits, and ends the sender.
func (o *outbox) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.urgent, o.ordered, o.bytes, o.closed = nil, nil, 0, true
	closeSoon(o.conn)
}

// take appends the messages of the next frame to dst.
func (o *outbox) take(dst []message) (_ []message, closed bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	var taken int64
	for _, queue := range [...]*[]message{&o.urgent, &o.ordered} {
		// Each queue has its own share of the frame, so a stream of heartbeats cannot starve entries.
		n, limit := 0, taken+frameBytes
		for ; n < len(*queue) && taken < limit; n++ {
			taken += (*queue)[n].bytes()
		}
		dst = append(dst, (*queue)[:n]...)
		if clear((*queue)[:n]); n == len(*queue) {
			*queue = (*queue)[:0]
		} else {
			*queue = (*queue)[n:]
		}
	}
	o.bytes -= taken
	return dst, o.closed
}

// send writes frames until the connection fails, the outbox is closed or done is.
func (o *outbox) send(wake, done <-chan struct{}) {
	var frame frameWriter
	var messages []message
	for closed := false; ; clear(messages) {
		if messages, closed = o.take(messages[:0]); closed {
			return
		}
		if len(messages) > 0 {
			if frame.write(o.conn, messages) != nil {
				return
			}
			continue
		}
		select {
		case <-wake:
		case <-done:
			return
		}
	}
}

// frameWriter writes messages as one frame, with one system call and no copy of large entries.
type frameWriter struct {
	own    []byte
	pieces net.Buffers
}

func (f *frameWriter) write(conn net.Conn, messages []message) error {
	// A piece is never written to again, so it stays right even if own moves as it grows.
	own, from := beginFrame(f.own), 0
	for _, m := range messages {
		own = m.appendHead(own)
		for _, e := range m.raft.GetEntries() {
			if own = appendEntryHead(own, e); len(e.Data) < borrowBytes {
				own = append(own, e.Data...)
				continue
			}
			f.pieces, from = append(f.pieces, own[from:], e.Data), len(own)
		}
	}
	if from < len(own) {
		f.pieces = append(f.pieces, own[from:])
	}
	header := f.pieces[0][:frameHeaderBytes]
	size, sum := len(f.pieces[0])-len(header), checksum(f.pieces[0][len(header):])
	for _, piece := range f.pieces[1:] {
		size, sum = size+len(piece), crc32.Update(sum, castagnoli, piece)
	}
	binary.LittleEndian.PutUint32(header, uint32(size))
	binary.LittleEndian.PutUint32(header[4:], sum)

	unwritten := f.pieces
	_, err := unwritten.WriteTo(conn)
	clear(f.pieces)
	f.own, f.pieces = keepIfSmall(own), f.pieces[:0]
	return err
}

func keepIfSmall(buf []byte) []byte {
	if cap(buf) > 8*frameBytes {
		return nil
	}
	return buf
}
