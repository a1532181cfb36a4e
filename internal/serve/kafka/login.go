package kafka

import (
	"context"
	"encoding/binary"
	"fmt"
	"sync/atomic"

	"github.com/oncelog/oncelog/internal/security/acl"
)

// login is where a connection stands with authentication. SASL handlers drive it.
type login struct {
	loggedIn  bool
	hangingUp bool
	// spared keeps the connection open for one reply, though its login may end meanwhile.
	spared atomic.Bool
	// exchange takes the next token of the mechanism that SaslHandshake chose, and returns the answer.
	exchange func(token []byte) ([]byte, error)
	// rawToken, while set, is given each frame as a bare SASL token, and returns the token
	// to send back: the exchange that follows SaslHandshake v0. An error closes the connection.
	rawToken func(token []byte) ([]byte, error)
}

// logIn admits the connection to every request. ctx is derived from the connection's own,
// and carries the principal.
func (c *conn) logIn(ctx context.Context) {
	c.ctx, c.loggedIn = ctx, true
}

// closeWithLogin cuts the connection when its user is deleted or given a new password.
func (c *conn) closeWithLogin() {
	ctx, stop := c.server.broker.WhileAllowed(c.ctx, acl.All)
	context.AfterFunc(ctx, func() {
		stop()
		if c.server.broker.CheckLogin(ctx) != nil && !c.spared.Load() {
			c.abort()
		}
	})
}

// spare lets a request that may end its own login be answered. Call the result before the reply.
func (c *conn) spare() (done func()) {
	c.spared.Store(true)
	ended := func() bool { return c.server.broker.CheckLogin(c.ctx) != nil }
	return func() {
		c.spared.Store(ended())
		if ended() { // It is asked again, since it may have ended just before the store.
			c.hangUp()
		}
	}
}

// hangUp closes the connection after the reply to the current request.
func (c *conn) hangUp() { c.hangingUp = true }

func (c *conn) serveToken() error {
	prefix, err := c.in.peek(sizeBytes)
	if err != nil {
		return err
	}
	size := binary.BigEndian.Uint32(prefix)
	if size > frameBeforeLogin {
		return fmt.Errorf("a SASL token has %d bytes, and may have %d", size, frameBeforeLogin)
	}
	token, err := c.in.frame(int(size))
	if err != nil {
		return err
	}
	defer c.in.finish()
	answer, err := c.rawToken(token)
	if err != nil {
		return err
	}
	return c.write(append(binary.BigEndian.AppendUint32(nil, uint32(len(answer))), answer...))
}
