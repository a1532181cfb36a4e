package kafka

import (
	"context"
	"encoding/binary"
	"fmt"
)

// login is where a connection stands with authentication. SASL handlers drive it.
type login struct {
	loggedIn  bool
	hangingUp bool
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
