package auth

import (
	"context"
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
	life        context.Context
	end         context.CancelFunc
}

// OpenSession returns a token that stands for a user who has just logged in. It is known only
// to this process, and ends early if the user is deleted or given a new password.
func (a *Authenticator) OpenSession(u *User) string {
	a.mu.Lock()
	defer a.mu.Unlock()
	now, held := time.Now(), 0
	var oldest sessionKey
	for key, s := range a.sessions {
		if s.expires.Before(now) {
			a.endSession(key)
		} else if s.user == u.Name {
			if held++; held == 1 || s.expires.Before(a.sessions[oldest].expires) {
				oldest = key
			}
		}
	}
	if held >= userSessionsMax {
		a.endSession(oldest)
	}
	token := rand.Text()
	s := session{user: u.Name, stamp: u.Stamp(), expires: now.Add(SessionLife)}
	s.life, s.end = context.WithDeadline(context.Background(), s.expires)
	a.sessions[sha256.Sum256([]byte(token))] = s
	return token
}

// Session returns the user that a token stands for, or nil, and a
// context that ends when the session is closed or expires.
func (a *Authenticator) Session(token string) (*User, context.Context) {
	a.mu.Lock()
	defer a.mu.Unlock()
	s := a.sessions[sha256.Sum256([]byte(token))]
	if u := a.find(s.user); u.HasStamp(s.stamp) && time.Now().Before(s.expires) {
		return u, s.life
	}
	return nil, nil
}

// CloseSession ends a session, if there is one.
func (a *Authenticator) CloseSession(token string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.endSession(sha256.Sum256([]byte(token)))
}

func (a *Authenticator) endSession(key sessionKey) {
	if s, ok := a.sessions[key]; ok {
		s.end()
		delete(a.sessions, key)
	}
}
