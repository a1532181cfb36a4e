package kafka

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/broker"
)

// Caps on a request's size. kmsg allocates up to 90 times what it decodes, so each API
// takes the smallest that its honest requests fit.
const (
	frameSmall  = 64 << 10 // a few names and numbers
	frameMedium = 1 << 20  // lists of topics, partitions or settings
	frameLarge  = 8 << 20  // opaque payloads for every member of a group

	// frameBeforeLogin caps every request of a connection that has yet to log in.
	frameBeforeLogin = 8 << 10
)

// api describes one kind of request.
type api struct {
	min, max      int16 // the versions served
	frameBytesMax int   // a larger request closes the connection
	// waits marks a request that may be parked for long. Shutdown ends its context at
	// once, where it lets other requests finish.
	waits bool
	// beforeLogin lets a connection make the request before it has authenticated.
	beforeLogin bool
	// repeatable marks a request that does no harm if handled twice, and whose reply can be far
	// larger than it is. That reply is not kept while it waits for memory, but made again.
	repeatable bool

	key          int16
	flexibleFrom int16 // the first version with tagged fields
	// serve answers a request. body is valid until it returns. An error closes the connection.
	serve func(c *conn, h header, body []byte) error
}

// apiKeysMax is above every key that Kafka has assigned.
const apiKeysMax = 128

// apis is indexed by key. It is filled by the init function of each request's file.
var apis [apiKeysMax]*api

// call is one request on its way through a handler.
type call struct {
	ctx      context.Context // carries the principal, and ends with the connection
	broker   *broker.Broker
	conn     *conn
	clientID string
}

// register adds a request that kmsg decodes and encodes. handle fills in resp, which has
// the request's version and Kafka's defaults. It runs on the connection's goroutine, after
// every earlier request of that connection has been answered, and may keep what req holds.
func register[Req kmsg.Request, Resp kmsg.Response](a api, handle func(c *call, req Req, resp Resp)) {
	var kind Req
	a.serve = func(c *conn, h header, body []byte) error {
		req, call, err := c.begin(h, body)
		if err != nil {
			return err
		}
		if a.waits {
			// It may wait for other members' requests, so it must not hold memory that they need.
			// What it brought now counts against its group's limits.
			c.in.finish()
		}
		answer := func() kmsg.Response {
			resp := req.ResponseKind()
			handle(call, req.(Req), resp.(Resp))
			return resp
		}
		if a.repeatable {
			return c.reply(h, answer)
		}
		resp := answer()
		return c.reply(h, func() kmsg.Response { return resp })
	}
	registerRaw(kind.Key(), a)
}

// registerRaw adds a request whose serve function is already set.
func registerRaw(key int16, a api) {
	req := kmsg.RequestForKey(key)
	if apis[key] != nil || a.max > req.MaxVersion() || a.frameBytesMax == 0 {
		panic(fmt.Sprintf("kafka: %s is registered twice, past kmsg's versions, or with no frame cap", kmsg.NameForKey(key)))
	}
	a.key = key
	for req.SetVersion(0); !req.IsFlexible() && a.flexibleFrom <= a.max; req.SetVersion(a.flexibleFrom) {
		a.flexibleFrom++
	}
	apis[key] = &a
}
