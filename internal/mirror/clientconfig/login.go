package clientconfig

import (
	"cmp"
	"crypto/x509"
	"net/url"
	"regexp"
	"strings"

	"github.com/oncelog/oncelog/internal/base/settings"
)

// The SASL mechanisms.
const (
	Plain       = "PLAIN"
	Scram256    = "SCRAM-SHA-256"
	Scram512    = "SCRAM-SHA-512"
	OAuthBearer = "OAUTHBEARER"
)

// Login is a SASL login. For OAUTHBEARER, User and Password are the client's ID and secret.
type Login struct {
	Mechanism      string
	User, Password string
	// Delegated says that a SCRAM login is a delegation token's.
	Delegated bool

	TokenURL   string
	Scope      string
	Audience   string
	Extensions map[string]string
	// TokenRoots are the system's authorities and the truststore's, or nil for the system's alone.
	TokenRoots *x509.CertPool
}

func (p props) login() (*Login, error) {
	l := &Login{Mechanism: strings.ToUpper(p[mechanism]), User: p[username], Password: p[password], Extensions: map[string]string{}}
	switch l.Mechanism {
	case Plain, Scram256, Scram512:
	case OAuthBearer:
		l.User, l.Password, l.TokenURL, l.Scope = p[oauthID], p[oauthSecret], p[tokenURL], p[oauthScope]
	case "", "GSSAPI":
		return nil, invalid("sasl.mechanism is GSSAPI or not set, and Kerberos is not supported; use PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER")
	default:
		return nil, invalid("this sasl.mechanism is not supported; use PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER")
	}
	if err := l.readJAAS(p[jaasConfig]); err != nil {
		return nil, err
	}
	if l.Mechanism == OAuthBearer {
		return l, l.finishOAuth(p)
	}
	if l.User == "" || l.Password == "" {
		return nil, invalid("%s needs a user and a password, in sasl.jaas.config or in sasl.username and sasl.password", l.Mechanism)
	}
	return l, nil
}

func (l *Login) finishOAuth(p props) error {
	if l.User == "" || l.Password == "" || l.TokenURL == "" {
		return invalid("OAUTHBEARER needs %s, and a client's ID and secret in sasl.jaas.config or in %s and %s", tokenURL, oauthID, oauthSecret)
	}
	if u, err := url.Parse(l.TokenURL); err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Host == "" {
		return invalid("%s must start with https:// or http://", tokenURL)
	}
	for _, pair := range settings.SplitList(p[extensions]) {
		name, value, ok := strings.Cut(pair, "=")
		if !ok {
			return invalid("%s must be NAME=VALUE pairs with commas between them", extensions)
		}
		l.Extensions[name] = value
	}
	if p[trustPEM] == "" {
		return nil
	}
	authorities, err := certificatesOf(p[trustPEM])
	if err != nil {
		return invalid("%s: %v", trustPEM, err)
	}
	system, _ := x509.SystemCertPool()
	l.TokenRoots = poolOf(cmp.Or(system, x509.NewCertPool()), authorities)
	return nil
}

const jaasOptionText = `([\w.$-]+)\s*=\s*("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^\s"';]+)`

var (
	jaasOption = regexp.MustCompile(jaasOptionText)
	jaasEntry  = regexp.MustCompile(`^[\w.$]+\s+(?i:required|requisite|sufficient|optional)((?:\s+` + jaasOptionText + `)*)\s*;?$`)
	jaasEscape = regexp.MustCompile(`\\(.)`)
	jaasName   = regexp.MustCompile(`^(ssl\.|oauth\.|unsecured)[\w.]{1,60}$`)
)

// readJAAS takes the options of a login module, unless a property has given the same thing.
func (l *Login) readJAAS(text string) error {
	if text == "" {
		return nil
	}
	entry := jaasEntry.FindStringSubmatch(text)
	if entry == nil {
		return invalid(`sasl.jaas.config must be of the form MODULE required username="..." password="...";` +
			` with straight quotes, and a backslash at the end of each line but its last`)
	}
	fields := map[string]*string{
		"username": &l.User, "clientId": &l.User, "oauth.client.id": &l.User,
		"password": &l.Password, "clientSecret": &l.Password, "oauth.client.secret": &l.Password,
		"scope": &l.Scope, "oauth.scope": &l.Scope, "oauth.audience": &l.Audience, "oauth.token.endpoint.uri": &l.TokenURL,
	}
	for _, option := range jaasOption.FindAllStringSubmatch(entry[1], -1) {
		name, value := option[1], option[2]
		if value[0] == '"' || value[0] == '\'' {
			value = jaasEscape.ReplaceAllString(value[1:len(value)-1], "$1")
		}
		extension, isExtension := strings.CutPrefix(name, "extension_")
		switch {
		case fields[name] != nil:
			*fields[name] = cmp.Or(*fields[name], value)
		case isExtension:
			l.Extensions[extension] = value
		case name == "tokenauth":
			l.Delegated = strings.EqualFold(value, "true")
		case jaasName.MatchString(name): // Java's modules ignore the options that they do not know, and so do we.
			return invalid("the option %s of sasl.jaas.config is not supported; an issuer's authority goes in the truststore", name)
		}
	}
	return nil
}
