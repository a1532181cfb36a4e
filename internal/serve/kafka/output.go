package kafka

import (
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/oncelog/oncelog/internal/base/budget"
	"github.com/oncelog/oncelog/internal/base/vfs"
	"github.com/oncelog/oncelog/internal/storage/segment"
)

const (
	// A client must read this much of a reply within each StallTimeout.
	writeStepBytes = 256 << 10
	// copyBytes is the buffer in which a reply's small pieces are gathered into one write,
	// and through which files go when sendfile cannot take them.
	copyBytes = 64 << 10
)

// tryWrite writes what the socket takes without waiting, and returns how much that was.
func (c *conn) tryWrite(b []byte, more bool) int {
	if c.socket == nil || len(b) == 0 {
		return 0
	}
	n := c.socket.trySend(b, more)
	c.server.counters.bytesOut.Add(uint64(n))
	return n
}

// write sends all of b, or fails once the client has stopped reading.
func (c *conn) write(b []byte) error { return c.writePart(b, false) }

// writeCounted is write for a reply that c.unread accounts for.
func (c *conn) writeCounted(b []byte) error {
	if !c.unread.Holds() {
		return c.write(b)
	}
	var cut atomic.Bool
	watch := budget.Watch{Account: c.unread, Idle: c.server.cfg.StallTimeout, Cut: func() { cut.Store(true); c.abort() }}
	defer watch.Stop()
	for step := range slices.Chunk(b, writeStepBytes) {
		watch.Start()
		if err := c.write(step); cut.Load() {
			return errors.New("it stopped reading a large reply")
		} else if err != nil {
			return err
		}
	}
	return nil
}

// writePart is write. more says that the rest of the reply follows at once.
func (c *conn) writePart(b []byte, more bool) error {
	b = b[c.tryWrite(b, more):]
	return c.patiently(len(b), func(sent int) (int, error) {
		return c.nc.Write(b[sent:min(len(b), sent+writeStepBytes)])
	})
}

// patiently calls step until it has sent total bytes, and gives each call StallTimeout.
func (c *conn) patiently(total int, step func(sent int) (int, error)) error {
	if total == 0 {
		return nil
	}
	for sent := 0; sent < total; {
		if err := c.nc.SetWriteDeadline(time.Now().Add(c.server.cfg.StallTimeout)); err != nil {
			return err
		}
		n, err := step(sent)
		sent += n
		c.server.counters.bytesOut.Add(uint64(n))
		if err != nil {
			return err
		}
	}
	return c.nc.SetWriteDeadline(time.Time{})
}

// splice is stored batches that belong at a position in an encoded reply.
type splice struct {
	at   int
	span *segment.Span
}

// writeSpliced sends encoded with each splice's batches in its place.
func (c *conn) writeSpliced(encoded []byte, splices []splice) error {
	if len(splices) == 0 {
		return c.write(encoded)
	}
	g := gatherer{c: c, buf: getBuffer(copyBytes)}
	defer g.buf.release()
	from := 0
	for _, s := range splices {
		g.bytes(encoded[from:s.at])
		from = s.at
		for _, part := range s.span.Parts {
			if part.File != nil {
				g.file(part.File, part.Pos, int(part.Len))
			} else {
				g.bytes(part.Bytes)
			}
		}
	}
	g.bytes(encoded[from:])
	g.flush(false)
	return g.err
}

// gatherer joins small pieces into few writes. It does nothing after its first error.
// It flushes with more set only when a further write is certain, or the bytes would linger.
type gatherer struct {
	c   *conn
	buf *buffer
	err error
}

func (g *gatherer) flush(more bool) {
	if g.err == nil {
		g.err = g.c.writePart(g.buf.b, more)
	}
	g.buf.b = g.buf.b[:0]
}

func (g *gatherer) bytes(b []byte) {
	if len(g.buf.b)+len(b) > copyBytes {
		g.flush(true)
	}
	if len(b) <= copyBytes {
		g.buf.b = append(g.buf.b, b...)
	} else if g.err == nil {
		g.err = g.c.write(b)
	}
}

func (g *gatherer) file(f vfs.File, pos int64, n int) {
	if n > 0 && g.c.socket != nil && f.OS() != nil {
		if g.flush(true); g.err == nil {
			g.err = g.c.patiently(n, func(sent int) (int, error) { return g.c.socket.sendFile(f.OS(), pos+int64(sent), n-sent) })
		}
		return
	}
	for n > 0 && g.err == nil {
		if len(g.buf.b) == copyBytes {
			g.flush(true)
			continue
		}
		have := len(g.buf.b)
		take := min(n, copyBytes-have)
		g.buf.b = g.buf.b[:have+take]
		g.err = vfs.ReadFull(f, g.buf.b[have:], pos)
		pos, n = pos+int64(take), n-take
	}
}
