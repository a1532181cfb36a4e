package kafka

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"sync/atomic"

	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/security/oauth"
)

// login is where a connection stands with authentication. SASL handlers drive it.
type login struct {
	loggedIn  bool
	hangingUp bool
	// mechanism is what SaslHandshake chose. It is empty for a login by certificate.
	mechanism string
	// anonymous is the connection's context before its first login.
	anonymous context.Context
	// stopWatch undoes closeWithLogin.
	stopWatch func()
	// badCertificate is why the client's certificate did not log it in.
	badCertificate error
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

// logInAs makes p the connection's caller, in place of any that it has.
func (c *conn) logInAs(p *acl.Principal) {
	c.logOut()
	c.anonymous = c.ctx
	c.logIn(acl.WithPrincipal(c.ctx, p))
	c.closeWithLogin()
}

// logOut undoes logInAs.
func (c *conn) logOut() {
	if c.stopWatch != nil {
		c.stopWatch()
		c.ctx, c.loggedIn, c.stopWatch = c.anonymous, false, nil
	}
}

// logInByCertificate admits a client whose TLS handshake has shown who it is.
func (c *conn) logInByCertificate() {
	secure, ok := c.nc.(*tls.Conn)
	if !ok || c.loggedIn {
		return
	}
	p, err := c.server.cfg.External.Certificate(c.server.broker.Authenticator(), c.clientHost(), new(secure.ConnectionState()))
	if c.badCertificate = err; p != nil {
		c.logInAs(p)
	}
}

// mayAsk reports whether the connection may make requests other than ApiVersions and SASL's.
func (c *conn) mayAsk() bool {
	return c.loggedIn && c.exchange == nil && !acl.PrincipalOf(c.ctx).Expired()
}

// refuseEarly returns why a request is refused when mayAsk is false.
func (c *conn) refuseEarly(request string) error {
	switch {
	case c.loggedIn && c.exchange == nil:
		return errDone // The login has just expired.
	case c.badCertificate != nil && c.mechanism == "":
		return c.server.broker.Authenticator().Refuse(c.ctx, c.clientHost(), c.badCertificate)
	}
	return fmt.Errorf("%s came before a SASL login, which this server requires", request)
}

// strangerFrameMax caps the frames of a connection that has yet to log in.
func (c *conn) strangerFrameMax() int {
	if c.mechanism == oauth.Mechanism {
		return frameBeforeLogin + oauth.TokenBytesMax
	}
	return frameBeforeLogin
}

// closeWithLogin cuts the connection when its login expires, or its user is deleted or given a new password.
func (c *conn) closeWithLogin() {
	ctx, stop := c.server.broker.WhileAllowed(c.ctx, acl.All)
	forget := context.AfterFunc(ctx, func() {
		stop()
		if c.server.broker.CheckLogin(ctx) != nil && !c.spared.Load() {
			c.abort()
		}
	})
	c.stopWatch = func() {
		forget()
		stop()
	}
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
	if most := c.strangerFrameMax(); size > uint32(most) {
		return fmt.Errorf("a SASL token has %d bytes, and may have %d", size, most)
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
