package kafka

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/security/auth"
)

// SaslAuthenticate, v0 to v2, carries one token of the exchange. A failure closes the connection.

func saslAuthenticate(c *call, req *kmsg.SASLAuthenticateRequest, resp *kmsg.SASLAuthenticateResponse) {
	var err error = fault.New(fault.IllegalLoginState, "SaslAuthenticate comes after SaslHandshake, on a connection that has yet to log in")
	if c.conn.exchange != nil {
		resp.SASLAuthBytes, err = c.conn.exchange(req.SASLAuthBytes)
	}
	resp.ErrorCode, resp.ErrorMessage = errorCode(err), errorMessage(err)
	if err != nil && !c.conn.loggedIn {
		c.conn.hangUp()
	}
}

func (c *conn) logInAs(user, stamp string) {
	c.exchange, c.rawToken = nil, nil
	c.logIn(acl.WithPrincipal(c.ctx, &acl.Principal{User: user, Host: c.clientHost(), Stamp: stamp}))
	c.closeWithLogin()
}

// plainExchange takes RFC 4616's one token: an identity to act as, a user and a password.
func (c *conn) plainExchange(token []byte) ([]byte, error) {
	fields := strings.Split(string(token), "\x00")
	if len(fields) != 3 {
		return nil, auth.ErrToken
	}
	if fields[0] != "" && fields[0] != fields[1] {
		return nil, auth.ErrActingUser
	}
	u, err := c.server.broker.Authenticator().Password(c.ctx, c.clientHost(), fields[1], fields[2])
	if err == nil {
		c.logInAs(u.Name, u.Stamp())
	}
	return nil, err
}

// scramExchange returns the function that takes RFC 5802's two tokens in turn.
func (c *conn) scramExchange(m auth.Mechanism) func([]byte) ([]byte, error) {
	authenticator := c.server.broker.Authenticator()
	var talk *auth.Scram
	return func(token []byte) (_ []byte, err error) {
		if talk == nil {
			if talk, err = authenticator.BeginScram(m, string(token)); err != nil {
				return nil, err
			}
			return []byte(talk.Challenge), nil
		}
		answer, right := talk.Finish(string(token))
		if err := authenticator.Attempt(c.ctx, c.clientHost(), talk.User, right); err != nil {
			return nil, err
		}
		c.logInAs(talk.User, talk.Stamp)
		return []byte(answer), nil
	}
}
