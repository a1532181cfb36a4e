package kafka

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/budget"
	"github.com/oncelog/oncelog/internal/security/acl"
)

// conn is one client's connection. Its fields belong to the goroutine in run, except as noted.
type conn struct {
	server   *Server
	nc       net.Conn
	socket   *socket // nil under TLS, and where the system has no support
	listener string

	ctx    context.Context // carries the principal
	cancel context.CancelFunc
	login

	in      input
	replies replyQueue
	unread  *budget.Account
	// proposed says that there are proposals which the driver has not been told to commit.
	proposed bool
	records  int      // in those proposals
	unstored unstored // has its own lock

	sessions fetchSessions
	shares   []*shareSession // those that it opened
	throttle throttle

	pacer     pacer
	readAfter time.Duration // the uptime before which the next request is left unread; zero for none

	served atomic.Bool // it has made a request beyond ApiVersions and the login

	mu     sync.Mutex
	parked bool // in a request that waits; guarded by mu
}

func newConn(s *Server, nc net.Conn, listener string) *conn {
	c := &conn{server: s, nc: nc, socket: newSocket(nc), listener: listener}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.ctx = acl.WithPrincipal(c.ctx, &acl.Principal{Host: c.clientHost()})
	c.loggedIn = !s.cfg.RequireLogin
	c.replies.changed.L = &c.replies.mu
	c.unread = s.unread.Account(c.clientHost())
	c.in.start(c)
	return c
}

// clientHost returns the client's IP address.
func (c *conn) clientHost() string { return addressOf(c.nc.RemoteAddr()).Addr().String() }

// run serves requests until the connection ends, then sends the replies that it still owes.
func (c *conn) run() {
	err := c.serveAll()
	c.in.release()
	c.sessions.closeAll(c.server)
	c.settle()
	c.cancel()
	c.close()
	for _, s := range c.shares {
		s.end(c.ctx)
	}
	c.report(err)
}

// report logs why a connection ended, unless its client simply left.
func (c *conn) report(err error) {
	op, network := errors.AsType[*net.OpError](err)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded) && !c.server.draining.Load():
		c.drop(errors.New("it stopped reading its replies"))
	case network && op.Op != "remote error", errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
	case errors.Is(err, errDone), errors.Is(err, context.Canceled):
	default:
		c.drop(err)
	}
}

// drop reports a connection that was closed for its client's fault.
func (c *conn) drop(reason error) {
	c.server.counters.dropped.Add(1)
	c.server.warn("closed a Kafka connection", "client", c.nc.RemoteAddr().String(), "reason", reason)
}

// errDone ends a connection with nothing to report.
var errDone = errors.New("the connection is done")

func (c *conn) serveAll() (err error) {
	defer func() {
		// A bug met by one client's request must not take the log away from all the others.
		if p := recover(); p != nil {
			c.server.cfg.Log.Error("a Kafka handler panicked", "panic", p, "stack", string(debug.Stack()))
			err = fmt.Errorf("its handler panicked: %v", p)
		}
	}()
	if err := c.handshake(); err != nil {
		return err
	}
	c.logInByCertificate()
	for !c.dismissed() && !c.hangingUp {
		if c.rawToken != nil {
			err = c.serveToken()
		} else {
			err = c.serveOne()
		}
		if err != nil {
			return err
		}
	}
	return errDone
}

// handshake completes TLS, if the listener has it, within StallTimeout.
func (c *conn) handshake() error {
	secure, ok := c.nc.(interface{ HandshakeContext(context.Context) error })
	if !ok {
		return nil
	}
	ctx, cancel := context.WithTimeout(c.ctx, c.server.cfg.StallTimeout)
	defer cancel()
	if err := secure.HandshakeContext(ctx); err != nil {
		return fmt.Errorf("TLS handshake: %w", err)
	}
	return nil
}

func (c *conn) serveOne() error {
	a, size, err := c.readPrefix()
	if err == nil {
		err = c.awaitQuota(a, size)
	}
	if err != nil {
		return err
	}
	frame, err := c.in.frame(size)
	if err != nil {
		return err
	}
	defer c.in.finish()
	h, body, err := parseHeader(a, frame)
	if err == nil {
		c.server.counters.requests[a.key].Add(1)
		c.throttle.startWork()
		defer c.throttle.stopWork()
		if err = a.serve(c, h, body); err == nil && !a.beforeLogin {
			c.served.Store(true)
		}
	}
	if err != nil {
		return fmt.Errorf("%s v%d: %w", kmsg.NameForKey(a.key), h.version, err)
	}
	return nil
}

// decodeAloneBytes is the size from which requests are decoded one at a time, which bounds
// what kmsg can be made to allocate at once.
const decodeAloneBytes = 16 << 10

// begin decodes a request that is not pipelined, once those before it have been answered.
func (c *conn) begin(h header, body []byte) (kmsg.Request, *call, error) {
	c.settle()
	if err := c.in.chargeDecoded(len(body)); err != nil {
		return nil, nil, err
	}
	req := kmsg.RequestForKey(h.api.key)
	req.SetVersion(h.version)
	call := &call{ctx: c.ctx, broker: c.server.broker, conn: c, clientID: string(h.clientID)}
	if c.server.decode(req, body) != nil {
		return nil, nil, errMalformed
	}
	c.in.shed()
	if h.api.waits {
		c.throttle.stopWork()
		c.park(true)
	}
	return req, call, nil
}

func (s *Server) decode(req kmsg.Request, body []byte) error {
	if len(body) >= decodeAloneBytes {
		s.decoding <- struct{}{}
		defer func() { <-s.decoding }()
	}
	return req.ReadFrom(bytes.Clone(body))
}

// reply sends the answer to a request that begin decoded. If there is no memory
// to keep it in until the client has read it, it waits for some and calls answer again.
func (c *conn) reply(h header, answer func() kmsg.Response) error {
	reservation := c.unread.Reservation()
	defer reservation.Release()
	buf := getBuffer(smallBufferBytes)
	defer buf.release()
	for {
		e := encoder{buf: buf.b}
		start := e.begin(h)
		if e.buf = c.throttle.stamp(answer()).AppendTo(e.buf); e.buf == nil {
			return errors.New("a field of the reply is too long for this version")
		}
		e.end(start, 0)
		size := cap(e.buf)
		if reservation.Fit(size) {
			c.end(h)
			return c.answered(c.writeCounted(e.buf))
		}
		if err := reservation.Await(c.ctx, size+size/4); err != nil { // It may grow meanwhile.
			return err
		}
	}
}

// answered restarts the idle time, which a long poll must not use up, and passes err on.
func (c *conn) answered(err error) error {
	c.in.arrived = uptime()
	return err
}

// end closes what begin opened, before the reply is written.
func (c *conn) end(h header) {
	if h.api.waits {
		c.park(false)
	}
	c.in.finish()
	c.server.observe(h.api, c.in.arrived)
}
