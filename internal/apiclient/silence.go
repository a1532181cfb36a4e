package apiclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/oncelog/oncelog/internal/base/retry"

	"github.com/oncelog/oncelog/internal/base/fault"
)

// errNotSent marks a silent server that was found out before it was given the request.
var errNotSent = errors.New("nothing was sent")

// roundTrip sends a request to one of c.servers. With Config.HealthTimeout it gives up on a server
// that stops answering, before or during the reply. A deadline could not tell that from a long
// operation or an idle stream, so it asks /healthz.
func (c *Conn) roundTrip(req *http.Request, index int) (*http.Response, error) {
	server, timeout := c.servers[index], c.config.HealthTimeout
	if timeout == 0 {
		return c.transport.RoundTrip(c.addressed(req, server))
	}
	// A request that has been sent cannot go to the next server, so the first to be used is checked beforehand.
	if len(c.servers) > 1 && !c.reached.Load() && c.isSilent(req.Context(), server) {
		if req.Body != nil {
			req.Body.Close()
		}
		return nil, fmt.Errorf("%w, since it has not answered a health check in %v", errNotSent, timeout)
	}
	w := &watchdog{conn: c, index: index}
	w.ctx, w.cancel = context.WithCancelCause(req.Context())
	w.timer = time.AfterFunc(timeout, w.check)
	res, err := c.transport.RoundTrip(c.addressed(req.WithContext(w.ctx), server))
	w.heard()
	if err != nil {
		w.cancel(nil)
		return nil, err
	}
	w.body, res.Body = res.Body, w
	return res, nil
}

// watchdog cancels one request if its server is silent while the caller waits for it.
// It stands in for the reply's body, so as to time each read.
type watchdog struct {
	conn   *Conn
	index  int             // of conn.servers
	ctx    context.Context // the request's
	cancel context.CancelCauseFunc
	body   io.ReadCloser
	timer  *time.Timer   // runs check once a wait has lasted HealthTimeout
	waits  atomic.Uint64 // counts the waits that have ended
}

func (w *watchdog) Read(p []byte) (int, error) {
	w.timer.Reset(w.conn.config.HealthTimeout)
	n, err := w.body.Read(p)
	w.heard()
	if err != nil && !errors.Is(err, io.EOF) {
		if silent, ok := errors.AsType[*fault.Error](context.Cause(w.ctx)); ok {
			w.conn.moveOnFrom(w.index)
			return n, fault.New(fault.Timeout, "no answer from %s: %v", w.conn.servers[w.index], silent)
		}
	}
	return n, err
}

func (w *watchdog) Close() error {
	defer w.cancel(nil)
	return w.body.Close()
}

// heard ends a wait.
func (w *watchdog) heard() {
	w.timer.Stop()
	w.waits.Add(1)
}

// check asks for the server's health, again and again for as long as one wait lasts.
func (w *watchdog) check() {
	timeout := w.conn.config.HealthTimeout
	for wait := w.waits.Load(); w.waits.Load() == wait; {
		next := time.Now().Add(timeout)
		if w.conn.isSilent(w.ctx, w.conn.servers[w.index]) && w.waits.Load() == wait {
			w.cancel(fault.New(fault.Timeout, "it accepts connections, but has not even answered a health check in %v; is it stopped, or not oncelog's HTTP port?", timeout))
		}
		if retry.Sleep(w.ctx, time.Until(next)) != nil {
			return
		}
	}
}

// moveOnFrom makes the next server the current one, unless another call has already moved on.
func (c *Conn) moveOnFrom(index int) {
	if turn := c.current.Load(); int(turn%uint32(len(c.servers))) == index {
		c.current.CompareAndSwap(turn, turn+1)
	}
}

// isSilent reports whether a health check times out. Any answer will do.
func (c *Conn) isSilent(ctx context.Context, server *url.URL) bool {
	period, cancel := context.WithTimeout(ctx, c.config.HealthTimeout)
	defer cancel()
	check := &http.Request{Method: http.MethodGet, URL: &url.URL{Path: "/healthz"}, Header: http.Header{}}
	check = c.addressed(check.WithContext(period), server)
	check.Header.Del("Authorization") // A wrong password would count as one more failed login.
	res, err := c.transport.RoundTrip(check)
	if err == nil {
		res.Body.Close()
	}
	return err != nil && period.Err() != nil && ctx.Err() == nil
}
