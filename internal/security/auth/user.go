package auth

import (
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/binary"
	"hash"
	"strings"

	"github.com/oncelog/oncelog/internal/base/fault"
)

// Limits on users and passwords. Those on iterations are Kafka's.
const (
	NameBytesMax     = 128
	PasswordBytesMax = 1024
	IterationsMin    = 4096
	IterationsMax    = 16384

	// iterations is what a password set through our own APIs gets.
	iterations   = IterationsMax
	saltBytes    = 24
	saltBytesMax = 256
)

// Mechanism is a kind of SCRAM. The numbers are Kafka's, and are stored.
type Mechanism int8

// The mechanisms.
const (
	SHA256 Mechanism = 1
	SHA512 Mechanism = 2
)

// Mechanisms lists them in order.
var Mechanisms = []Mechanism{SHA256, SHA512}

// Check refuses a number that is not a mechanism's.
func (m Mechanism) Check() error {
	if m != SHA256 && m != SHA512 {
		return fault.New(fault.UnsupportedMechanism, "%d is not a SCRAM mechanism; use SCRAM-SHA-256 or SCRAM-SHA-512", m)
	}
	return nil
}

func (m Mechanism) String() string {
	if m == SHA512 {
		return "SCRAM-SHA-512"
	}
	return "SCRAM-SHA-256"
}

// Hash returns a new hash of m's kind.
func (m Mechanism) Hash() hash.Hash {
	if m == SHA512 {
		return sha512.New()
	}
	return sha256.New()
}

func (m Mechanism) mac(key []byte, message string) []byte {
	mac := hmac.New(m.Hash, key)
	mac.Write([]byte(message))
	return mac.Sum(nil)
}

// Credential checks a password and cannot give it back (RFC 5802).
type Credential struct {
	Salt       []byte `cbor:"1,keyasint"`
	Iterations int    `cbor:"2,keyasint"`
	StoredKey  []byte `cbor:"3,keyasint"`
	ServerKey  []byte `cbor:"4,keyasint"`
}

// FromSalted makes a credential from a password that a Kafka client has salted itself.
func (m Mechanism) FromSalted(salt, salted []byte, iterations int) (Credential, error) {
	switch err := m.Check(); {
	case err != nil:
		return Credential{}, err
	case iterations < IterationsMin || iterations > IterationsMax:
		return Credential{}, fault.New(fault.BadCredential, "a password takes %d to %d iterations, not %d", IterationsMin, IterationsMax, iterations)
	case len(salt) == 0 || len(salt) > saltBytesMax || len(salted) != m.Hash().Size():
		return Credential{}, fault.New(fault.BadCredential, "%s takes a salt of 1 to %d bytes and a salted password of %d", m, saltBytesMax, m.Hash().Size())
	}
	stored := m.Hash()
	stored.Write(m.mac(salted, "Client Key"))
	return Credential{Salt: salt, Iterations: iterations, StoredKey: stored.Sum(nil), ServerKey: m.mac(salted, "Server Key")}, nil
}

// derive hashes a password's bytes as they are, without SASLprep, as Kafka does.
func (m Mechanism) derive(password string, salt []byte, iterations int) (Credential, error) {
	salted, err := pbkdf2.Key(m.Hash, password, salt, iterations, m.Hash().Size())
	if err != nil {
		return Credential{}, err
	}
	return m.FromSalted(salt, salted, iterations)
}

// User is someone who may log in.
type User struct {
	Name string `cbor:"1,keyasint"`
	// Admin may do everything, whatever the ACLs say.
	Admin       bool                     `cbor:"2,keyasint,omitempty"`
	Credentials map[Mechanism]Credential `cbor:"3,keyasint"`
	// Serial tells the user from deleted ones of the same name. The metadata sets it.
	Serial uint64 `cbor:"4,keyasint,omitempty"`
	// Newest is the mechanism whose credential was last set alone, at NewestMs in Unix
	// milliseconds. Both are zero if the credentials were set together.
	Newest   Mechanism `cbor:"5,keyasint,omitempty"`
	NewestMs int64     `cbor:"6,keyasint,omitempty"`
}

// CheckName refuses a name that one of the ways of logging in could not carry as it is.
func CheckName(name string) error {
	illegal := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune("._-@+", r)
	}
	if name == "" || len(name) > NameBytesMax || strings.ContainsFunc(name, illegal) {
		return fault.New(fault.BadCredential, "%.140q cannot be a user's name: use 1 to %d ASCII letters, digits, '.', '_', '-', '@' and '+'", name, NameBytesMax)
	}
	return nil
}

// NewUser returns a user whose password works with every mechanism.
func NewUser(name, password string, admin bool) (*User, error) {
	if err := CheckName(name); err != nil {
		return nil, err
	}
	if password == "" || len(password) > PasswordBytesMax || strings.ContainsRune(password, 0) {
		return nil, fault.New(fault.BadCredential, "a password has 1 to %d bytes, and no zero byte", PasswordBytesMax)
	}
	u := &User{Name: name, Admin: admin, Credentials: map[Mechanism]Credential{}}
	for _, m := range Mechanisms {
		salt := make([]byte, saltBytes)
		_, _ = rand.Read(salt) // It never fails.
		credential, err := m.derive(password, salt, iterations)
		if err != nil {
			return nil, err
		}
		u.Credentials[m] = credential
	}
	return u, nil
}

// stampBytesMax is room for a serial and both stored keys.
const stampBytesMax = 8 + sha256.Size + sha512.Size

func (u *User) appendStamp(dst []byte) []byte {
	dst = binary.BigEndian.AppendUint64(dst, u.Serial)
	return append(append(dst, u.Credentials[SHA256].StoredKey...), u.Credentials[SHA512].StoredKey...)
}

// Stamp changes whenever one of u's credentials does, and when its name is deleted and added again.
func (u *User) Stamp() string { return string(u.appendStamp(nil)) }

// HasStamp reports whether a login made under stamp still holds. u may be nil. It does not allocate.
func (u *User) HasStamp(stamp string) bool {
	return u != nil && string(u.appendStamp(make([]byte, 0, stampBytesMax))) == stamp
}

// plain returns the credential that checks a password sent as it is: the newest.
func (u *User) plain() (Mechanism, Credential) {
	for _, m := range []Mechanism{u.Newest, SHA256} {
		if c, ok := u.Credentials[m]; ok {
			return m, c
		}
	}
	return SHA512, u.Credentials[SHA512]
}
