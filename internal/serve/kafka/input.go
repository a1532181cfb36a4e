package kafka

import (
	"errors"
	"fmt"
	"os"
	"time"
)

const (
	// A request that holds memory which others wait for must arrive at this rate, once it
	// has had a second to start.
	contendedBytesPerSecondMin = 1 << 20
	contendedCheck             = time.Second
)

// input splits a connection's bytes into frames. It holds a buffer only while it holds bytes.
type input struct {
	c    *conn
	buf  *buffer // buf.b[pos:] has been read and not yet handed out
	pos  int
	head [prefixBytes]byte // where a connection with no socket waits for its first bytes

	large   *buffer // a frame too big for buf
	charged int     // what the current frame has taken from the budget
	decoded int     // and from the budget for decoded requests

	opened   time.Duration // the uptime at which the connection began
	arrived  time.Duration // when bytes last came
	deadline time.Duration // when reads time out; it is moved only if it fires or must come sooner
}

func (in *input) start(c *conn) {
	in.c, in.opened = c, uptime()
	in.arrived = in.opened
}

func (in *input) unread() []byte {
	if in.buf == nil {
		return nil
	}
	return in.buf.b[in.pos:]
}

// peek waits for n bytes, which must fit the buffer, and does not consume them.
func (in *input) peek(n int) ([]byte, error) {
	for len(in.unread()) < n {
		if err := in.fill(); err != nil {
			return nil, err
		}
	}
	return in.unread()[:n], nil
}

// frame returns the frame whose length has been peeked, without that length. It is valid
// until shed or finish.
func (in *input) frame(size int) ([]byte, error) {
	whole := sizeBytes + size
	if whole > cap(in.buf.b) {
		return in.largeFrame(size)
	}
	frame, err := in.peek(whole)
	if err != nil {
		return nil, err
	}
	in.pos += whole
	return frame[sizeBytes:], nil
}

func (in *input) largeFrame(size int) ([]byte, error) {
	c := in.c
	c.commit()
	// The small frames before a login take no budget, so a stranger cannot hold it.
	if c.loggedIn {
		if err := c.server.budget.Take(c.ctx, bufferBytes(size)); err != nil {
			return nil, err
		}
		in.charged = bufferBytes(size)
	}
	in.large = getBuffer(size)
	frame := in.large.b[:size]
	got := copy(frame, in.unread()[sizeBytes:])
	in.dropBuffer()

	began := uptime()
	in.arrived = began // Waiting for the budget was not the client's doing.
	for got < size {
		limit := in.limit(true)
		if err := in.arm(min(limit, uptime()+contendedCheck)); err != nil {
			return nil, err
		}
		n, err := c.nc.Read(frame[got:])
		got += n
		if err = in.account(n, err, limit, true); err != nil {
			return nil, err
		}
		late := (uptime() - began - contendedCheck).Seconds()
		if got < size && float64(got) < late*contendedBytesPerSecondMin && c.server.budget.Contended() {
			return nil, fmt.Errorf("a request of %d bytes was arriving too slowly while others waited for memory", size)
		}
	}
	return frame, nil
}

// fill waits for more bytes. It may return with none, after a deadline that was set too soon.
func (in *input) fill() error {
	c := in.c
	c.commit()
	midFrame := len(in.unread()) > 0
	if midFrame {
		in.buf.b, in.pos = in.buf.b[:copy(in.buf.b, in.unread())], 0
	} else {
		in.dropBuffer()
		if c.readAfter != 0 {
			time.Sleep(c.readAfter - uptime())
			c.readAfter = 0
		}
	}
	limit := in.limit(midFrame)
	if err := in.arm(limit); err != nil {
		return err
	}

	var n int
	var err error
	switch {
	case midFrame:
		n, err = c.nc.Read(in.space())
	case c.socket != nil:
		n, err = c.socket.read(in)
	default:
		if n, err = c.nc.Read(in.head[:]); n > 0 {
			copy(in.space(), in.head[:n])
		}
	}
	if n > 0 {
		in.buf.b = in.buf.b[:len(in.buf.b)+n]
	}
	return in.account(n, err, limit, midFrame)
}

// limit returns the uptime at which a silent client is given up.
func (in *input) limit(midFrame bool) time.Duration {
	cfg := &in.c.server.cfg
	switch {
	case !in.c.loggedIn:
		return in.opened + cfg.StallTimeout
	case midFrame:
		return in.arrived + cfg.StallTimeout
	}
	return in.arrived + cfg.IdleTimeout
}

// arm makes reads time out no later than limit.
func (in *input) arm(limit time.Duration) error {
	if in.deadline != 0 && in.deadline <= limit {
		return nil
	}
	in.deadline = limit
	if err := in.c.nc.SetReadDeadline(processStart.Add(limit)); err != nil {
		return err
	}
	if in.c.dismissed() { // The deadline that drain set may just have been replaced.
		return errDone
	}
	return nil
}

// account takes the result of a read, and returns an error if the connection must end.
func (in *input) account(n int, err error, limit time.Duration, midFrame bool) error {
	if n > 0 {
		in.arrived = uptime()
		in.c.server.counters.bytesIn.Add(uint64(n))
		return nil
	}
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return err
	}
	in.deadline = 0
	switch {
	case uptime() < limit:
		return nil
	case !in.c.loggedIn:
		return errors.New("it did not log in in time")
	case midFrame:
		return errors.New("it stalled in the middle of a request")
	}
	return errDone
}

// space returns the free end of the buffer, and takes a buffer if there is none.
func (in *input) space() []byte {
	if in.buf == nil {
		size, inUse := smallBufferBytes, &in.c.server.sharedBuffers
		if in.c.loggedIn {
			if inUse.Add(1) <= sharedBuffersMax {
				size = sharedBufferBytes
			} else {
				inUse.Add(-1)
			}
		}
		in.buf = getBuffer(size)
	}
	return in.buf.b[len(in.buf.b):cap(in.buf.b)]
}

func (in *input) dropBuffer() {
	if in.buf == nil {
		return
	}
	if cap(in.buf.b) == sharedBufferBytes {
		in.c.server.sharedBuffers.Add(-1)
	}
	in.buf.release()
	in.buf, in.pos = nil, 0
}

// shed frees the current frame's bytes, for a handler that has copied them and may wait.
// The copy stays charged to the budget until finish.
func (in *input) shed() {
	if in.large != nil {
		in.large.release()
		in.large = nil
	}
	if len(in.unread()) == 0 {
		in.dropBuffer()
	}
}

// finish ends the current frame. It may be called twice.
func (in *input) finish() {
	in.shed()
	if in.charged > 0 {
		in.c.server.budget.Give(in.charged)
		in.charged = 0
	}
	if in.decoded > 0 {
		in.c.server.decoded.Give(in.decoded)
		in.decoded = 0
	}
}

// chargeDecoded waits until there is memory to decode a body of n bytes. finish returns it.
func (in *input) chargeDecoded(n int) error {
	if n <= decodedFreeBytes {
		return nil
	}
	err := in.c.server.decoded.Take(in.c.ctx, n*decodedFactor)
	if err == nil {
		in.decoded = n * decodedFactor
	}
	return err
}

// inTheWay reports whether the current request holds memory that another waits for.
func (in *input) inTheWay() bool {
	s := in.c.server
	return in.charged > 0 && s.budget.Contended() || in.decoded > 0 && s.decoded.Contended()
}

// release frees everything, at the end of the connection.
func (in *input) release() {
	in.finish()
	in.dropBuffer()
}
