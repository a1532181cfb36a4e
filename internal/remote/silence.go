package remote

import (
	"context"
	"net/http"
	"net/url"
	"time"

	"github.com/oncelog/oncelog/internal/fault"
)

// roundTrip sends a request to a server. With Config.Patience it gives up on one that accepts
// and never answers. A deadline could not tell that from a long operation, so it asks /healthz.
func (c *Conn) roundTrip(req *http.Request, server *url.URL) (*http.Response, error) {
	if c.config.Patience == 0 {
		return c.transport.RoundTrip(c.addressed(req, server))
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

// fallsSilent checks a server until ctx ends, or until a check times out. Any answer will do.
func (c *Conn) fallsSilent(ctx context.Context, server *url.URL) bool {
	for ctx.Err() == nil {
		period, cancel := context.WithTimeout(ctx, c.config.Patience)
		check := &http.Request{Method: http.MethodGet, URL: &url.URL{Path: "/healthz"}, Header: http.Header{}}
		res, err := c.transport.RoundTrip(c.addressed(check.WithContext(period), server))
		if err == nil {
			res.Body.Close()
		}
		silent := err != nil && period.Err() != nil
		<-period.Done()
		cancel()
		if silent {
			return ctx.Err() == nil
		}
	}
	return false
}
