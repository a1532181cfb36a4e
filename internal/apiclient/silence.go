package apiclient

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/oncelog/oncelog/internal/base/fault"
)

// errNotSent marks a silent server that was found out before it was given the request.
var errNotSent = errors.New("nothing was sent")

// roundTrip sends a request to a server. With Config.Patience it gives up on one that accepts
// and never answers. A deadline could not tell that from a long operation, so it asks /healthz.
func (c *Conn) roundTrip(req *http.Request, server *url.URL) (*http.Response, error) {
	if c.config.Patience == 0 {
		return c.transport.RoundTrip(c.addressed(req, server))
	}
	// A request that has been sent cannot go to the next server, so the first to be used is checked beforehand.
	if len(c.servers) > 1 && !c.reached.Load() && c.isSilent(req.Context(), server) {
		if req.Body != nil {
			req.Body.Close()
		}
		return nil, fmt.Errorf("%w, since it has not answered a health check in %v", errNotSent, c.config.Patience)
	}
	// The reply's body needs ctx, which ends with the call's own context.
	ctx, giveUp := context.WithCancelCause(req.Context())
	waiting, answered := context.WithCancel(ctx)
	defer answered()
	timer := time.AfterFunc(c.config.Patience, func() {
		if c.fallsSilent(waiting, server) {
			giveUp(fault.New(fault.Timeout, "it accepts connections, but has not even answered a health check in %v; is it stopped, or not oncelog's HTTP port?", c.config.Patience))
		}
	})
	defer timer.Stop()
	return c.transport.RoundTrip(c.addressed(req.WithContext(ctx), server))
}

// fallsSilent checks a server until ctx ends, or until a check times out.
func (c *Conn) fallsSilent(ctx context.Context, server *url.URL) bool {
	for {
		next := time.After(c.config.Patience)
		if c.isSilent(ctx, server) {
			return true
		}
		select {
		case <-next:
		case <-ctx.Done():
			return false
		}
	}
}

// isSilent reports whether a health check times out. Any answer will do.
func (c *Conn) isSilent(ctx context.Context, server *url.URL) bool {
	period, cancel := context.WithTimeout(ctx, c.config.Patience)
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
