package kafka

import (
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/security/auth"
	"github.com/oncelog/oncelog/internal/security/oauth"
)

// SaslAuthenticate, v0 to v2, carries one token of the exchange. A failure closes the connection.
// From v1 the last answer says how long the login lasts.

func saslAuthenticate(c *call, req *kmsg.SASLAuthenticateRequest, resp *kmsg.SASLAuthenticateResponse) {
	var err error = fault.New(fault.IllegalLoginState, "SaslAuthenticate comes after SaslHandshake, on a connection that has yet to log in")
	conn := c.conn
	exchanging := conn.exchange != nil
	if exchanging {
		conn.in.finish() // A stranger must not hold shared memory while its login waits.
		resp.SASLAuthBytes, err = conn.exchange(req.SASLAuthBytes)
	}
	resp.ErrorCode, resp.ErrorMessage = errorCode(err), errorMessage(err)
	switch expires := acl.PrincipalOf(conn.ctx).Expires; {
	case fault.Retriable(err):
		conn.abort() // A client takes any refusal for final, but connects again after a cut.
	case err != nil && (exchanging || !conn.loggedIn):
		conn.hangUp()
	case err == nil && conn.exchange == nil && !expires.IsZero():
		resp.SessionLifetimeMillis = min(max(time.Until(expires).Milliseconds(), 1), lifetimeMsMax)
	}
}

// lifetimeMsMax is a year. Clients count a lifetime in nanoseconds, which a far longer one would overflow.
const lifetimeMsMax = 365 * 24 * 3600_000

var errOtherUser = fault.New(fault.Unauthenticated, "a connection cannot change its user when it logs in again")

// finishExchange logs the connection in as p, or renews its login.
func (c *conn) finishExchange(p *acl.Principal) error {
	if c.loggedIn && acl.PrincipalOf(c.ctx).User != p.User {
		return errOtherUser
	}
	if life := c.server.cfg.LoginLife; life > 0 && (p.Expires.IsZero() || life < time.Until(p.Expires)) {
		p.Expires = time.Now().Add(life)
	}
	c.exchange, c.rawToken = nil, nil
	c.logInAs(p)
	return nil
}

// oauthExchange takes RFC 7628's message. A refusal comes at once as an error, which
// clients show with its reason, and not as the RFC's further challenge.
func (c *conn) oauthExchange(message []byte) ([]byte, error) {
	token, actAs, err := oauth.ParseSASL(string(message))
	if err != nil {
		return nil, err
	}
	p, err := c.server.cfg.External.Token(c.ctx, c.server.broker.Authenticator(), c.clientHost(), token)
	if err != nil {
		return nil, err
	}
	if actAs != "" && actAs != p.User {
		return nil, auth.ErrActingUser
	}
	return nil, c.finishExchange(p)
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
		err = c.finishExchange(&acl.Principal{User: u.Name, Host: c.clientHost(), Stamp: u.Stamp()})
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
		if err := c.finishExchange(&acl.Principal{User: talk.User, Host: c.clientHost(), Stamp: talk.Stamp}); err != nil {
			return nil, err
		}
		return []byte(answer), nil
	}
}
