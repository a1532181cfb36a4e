package auth

import (
	"crypto/rand"
	"crypto/sha256"
	"time"
)

const (
	// SessionLife is how long a browser stays logged in.
	SessionLife = 12 * time.Hour
	// userSessionsMax is how many sessions a user has on a node. One more ends the oldest.
	userSessionsMax = 32
)

// sessionKey is a hash of the token, so that looking it up leaks nothing by its timing.
type sessionKey [sha256.Size]byte

type session struct {
	user, stamp string
	expires     time.Time
}

// OpenSession returns a token that stands for a user who has just logged in. It is known only
// to this process, and ends early if the user is deleted or given a new password.
func (g *Gate) OpenSession(u *User) string {
	g.mu.Lock()
	defer g.mu.Unlock()
	now, held := time.Now(), 0
	var oldest sessionKey
	for key, s := range g.sessions {
		if s.expires.Before(now) {
			delete(g.sessions, key)
		} else if s.user == u.Name {
			if held++; held == 1 || s.expires.Before(g.sessions[oldest].expires) {
				oldest = key
			}
		}
	}
	if held >= userSessionsMax {
		delete(g.sessions, oldest)
	}
	token := rand.Text()
	g.sessions[sha256.Sum256([]byte(token))] = session{u.Name, u.stamp(), now.Add(SessionLife)}
	return token
}

// Session returns the user that a token stands for, or nil.
func (g *Gate) Session(token string) *User {
	g.mu.Lock()
	defer g.mu.Unlock()
	s := g.sessions[sha256.Sum256([]byte(token))]
	if u := g.find(s.user); u != nil && u.stamp() == s.stamp && time.Now().Before(s.expires) {
		return u
	}
	return nil
}

// CloseSession ends a session, if there is one.
func (g *Gate) CloseSession(token string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.sessions, sha256.Sum256([]byte(token)))
}
