package rest

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net"
	"net/http"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/security/auth"
	"github.com/oncelog/oncelog/internal/security/external"
	"github.com/oncelog/oncelog/internal/security/oauth"
)

// ConsoleHeader marks a request that a script in the console made. A session's cookie
// counts for a change only beside it, and its refusals do not bring up the browser's own dialog.
const ConsoleHeader = "X-Oncelog-Console"

const loginBytesMax = 8 << 10

// cookieName differs by cluster, node and address, since browsers share cookies among the ports of a host.
// The address tells a server from one that was restored from its backup.
func cookieName(b *broker.Broker, r *http.Request) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %d %s", b.ClusterID(), b.NodeID(), r.Host))
	return fmt.Sprintf("oncelog-session-%x", sum[:6])
}

func clientHost(r *http.Request) string {
	host, _, _ := net.SplitHostPort(r.RemoteAddr)
	return acl.CanonicalHost(host)
}

// Identify returns who made a request to a server that needs a login, by the first that it has of a token, Basic
// credentials, a session and a certificate. With an error, the principal is one that has not logged in.
func Identify(b *broker.Broker, logins external.Logins, r *http.Request) (*acl.Principal, error) {
	caller := &acl.Principal{Host: clientHost(r)}
	if token, ok := oauth.Bearer(r.Header.Get("Authorization")); ok {
		p, err := logins.Token(r.Context(), b.Authenticator(), caller.Host, token)
		return cmp.Or(p, caller), err
	}
	var u *auth.User
	if name, password, ok := r.BasicAuth(); ok {
		var err error
		if u, err = b.Authenticator().Password(r.Context(), caller.Host, name, password); err != nil {
			return caller, err
		}
	} else if cookie, err := r.Cookie(cookieName(b, r)); err == nil && (r.Method == http.MethodGet || r.Header.Get(ConsoleHeader) != "") {
		u, caller.Session = b.Authenticator().Session(cookie.Value)
	}
	if u == nil {
		p, err := logins.Certificate(b.Authenticator(), caller.Host, r.TLS)
		if p != nil {
			return p, nil
		}
		return caller, cmp.Or(b.Authenticator().Refuse(r.Context(), caller.Host, err), broker.ErrNoLogin)
	}
	caller.User, caller.Stamp = u.Name, u.Stamp()
	return caller, nil
}

// loginState says whether the server needs a login, and whom the caller is logged in as.
type loginState struct {
	Auth bool   `json:"auth"`
	User string `json:"user"`
}

func showLogin(b *broker.Broker, w http.ResponseWriter, r *http.Request) error {
	state := loginState{Auth: b.Authenticator() != nil}
	if caller := acl.PrincipalOf(r.Context()); caller != nil {
		state.User = caller.User
	}
	w.Header().Set("Cache-Control", "no-store")
	return writeJSON(w, state)
}

func logIn(b *broker.Broker, w http.ResponseWriter, r *http.Request) error {
	var body struct {
		User     string `json:"user"`
		Password string `json:"password"`
	}
	// The decoder's own message could quote a part of the password.
	if readJSON(w, r, loginBytesMax, &body, "") != nil {
		return fault.New(fault.InvalidRequest, `this route takes {"user": "...", "password": "..."}, in at most %d bytes`, loginBytesMax)
	}
	if b.Authenticator() == nil {
		return writeJSON(w, loginState{})
	}
	u, err := b.Authenticator().Password(r.Context(), clientHost(r), body.User, body.Password)
	if err != nil {
		return err
	}
	closeSession(b, r) // The browser is about to lose the cookie by which it could.
	setSession(b, w, r, b.Authenticator().OpenSession(u), int(auth.SessionLife.Seconds()))
	return writeJSON(w, loginState{Auth: true, User: u.Name})
}

func logOut(b *broker.Broker, w http.ResponseWriter, r *http.Request) error {
	if b.Authenticator() != nil && closeSession(b, r) {
		setSession(b, w, r, "", -1)
	}
	return writeJSON(w, loginState{Auth: b.Authenticator() != nil})
}

// closeSession ends the session that a request names, and reports whether it names one.
func closeSession(b *broker.Broker, r *http.Request) bool {
	cookie, err := r.Cookie(cookieName(b, r))
	if err == nil {
		b.Authenticator().CloseSession(cookie.Value)
	}
	return err == nil
}

func setSession(b *broker.Broker, w http.ResponseWriter, r *http.Request, token string, seconds int) {
	http.SetCookie(w, &http.Cookie{
		Name: cookieName(b, r), Value: token, Path: "/", MaxAge: seconds, HttpOnly: true, SameSite: http.SameSiteStrictMode,
		Secure: r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https",
	})
}
