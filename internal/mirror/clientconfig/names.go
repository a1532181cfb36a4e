package clientconfig

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/oncelog/oncelog/internal/base/fault"
)

const (
	protocol      = "security.protocol"
	clientID      = "client.id"
	mechanism     = "sasl.mechanism"
	jaasConfig    = "sasl.jaas.config"
	username      = "sasl.username"
	password      = "sasl.password"
	tokenURL      = "sasl.oauthbearer.token.endpoint.url"
	oauthID       = "sasl.oauthbearer.client.id"
	oauthSecret   = "sasl.oauthbearer.client.secret"
	oauthScope    = "sasl.oauthbearer.scope"
	extensions    = "sasl.oauthbearer.extensions"
	trustPEM      = "ssl.truststore.certificates"
	trustLocation = "ssl.truststore.location"
	trustPassword = "ssl.truststore.password"
	chainPEM      = "ssl.keystore.certificate.chain"
	keyPEM        = "ssl.keystore.key"
	keyLocation   = "ssl.keystore.location"
	storePassword = "ssl.keystore.password"
	keyPassword   = "ssl.key.password"
	checkName     = "ssl.endpoint.identification.algorithm"
	tlsVersions   = "ssl.enabled.protocols"
)

var usedProperties = []string{
	protocol, clientID, mechanism, jaasConfig, username, password, tokenURL, oauthID, oauthSecret, oauthScope, extensions,
	trustPEM, chainPEM, keyPEM, keyPassword, checkName, tlsVersions,
}

// fileProperties name files or open them, so only Load takes them.
var fileProperties = []string{trustLocation, trustPassword, keyLocation, storePassword, "ssl.certificate.location", "ssl.key.location"}

var synonyms = map[string]string{
	"sasl.mechanisms":     mechanism,
	"ssl.ca.location":     trustLocation,
	"ssl.ca.pem":          trustPEM,
	"ssl.certificate.pem": chainPEM,
	"ssl.key.pem":         keyPEM,
	"sasl.oauthbearer.client.credentials.client.id":     oauthID,
	"sasl.oauthbearer.client.credentials.client.secret": oauthSecret,
}

// harmless matches the security properties that change nothing here. A store's type is told from its content.
var harmless = regexp.MustCompile(`^(ssl\.(protocol|provider|secure\.random\.implementation|(key|trust)manager\.algorithm|client\.auth)` +
	`|sasl\.login\.(refresh|retry|connect|read)\..*|sasl\.kerberos\..*|sasl\.oauthbearer\.((scope|sub)\.claim\.name|header\.urlencode)|security\.providers)$`)

// limited has the properties that are supported with some values only.
var limited = map[string]struct {
	values *regexp.Regexp
	advice string
}{
	"ssl.truststore.type":                 {storeTypes, "use JKS, PKCS12 or PEM"},
	"ssl.keystore.type":                   {storeTypes, "use JKS, PKCS12 or PEM"},
	"enable.ssl.certificate.verification": {regexp.MustCompile(`(?i)^true$`), "give the source's authority in ssl.ca.location instead"},
	"sasl.oauthbearer.method":             {regexp.MustCompile(`(?i)^oidc$`), "only oidc is"},
	"sasl.oauthbearer.grant.type":         {regexp.MustCompile(`^client_credentials$`), onlyClientCredentials},
	"sasl.oauthbearer.jwt.retriever.class": {
		regexp.MustCompile(`^org\.apache\.kafka\..*\.(Default|ClientCredentials)JwtRetriever$`), onlyClientCredentials},
	"sasl.login.callback.handler.class": {
		regexp.MustCompile(`\.(OAuthBearerLoginCallbackHandler|JaasClientOauthLoginCallbackHandler)$`), onlyClientCredentials},
}

const onlyClientCredentials = "tokens are fetched only with OAuth's client credentials"

var (
	storeTypes = regexp.MustCompile(`(?i)^(jks|pkcs12|pem)$`)
	security   = regexp.MustCompile(`^(ssl|sasl|security|https)\.[a-z0-9._]{1,80}$`)
	prefixed   = regexp.MustCompile(`(?i)^[\w.-]{0,80}(security[._]protocol|sasl[._]jaas[._]config)$`)
	reference  = regexp.MustCompile(`\$\{\w+:[^}]*\}`)
)

// props holds properties under one name each.
type props map[string]string

func invalid(format string, args ...any) error {
	return fault.New(fault.InvalidSetting, format, args...)
}

// normalize keeps the properties that are used, and refuses those that bear on security and are not supported.
// The rest tune a producer or consumer, or belong to another program.
func normalize(all map[string]string) (props, error) {
	p := props{}
	for _, given := range slices.Sorted(maps.Keys(all)) {
		name, value := given, all[given]
		if other, ok := synonyms[given]; ok {
			name = other
		}
		limit, isLimited := limited[name]
		switch {
		case value == "" && name != checkName:
		case slices.Contains(usedProperties, name) || slices.Contains(fileProperties, name):
			if earlier, ok := p[name]; ok && earlier != value {
				return nil, invalid("%s is given under two names, with different values", name)
			}
			if all["config.providers"] != "" && reference.MatchString(value) {
				return nil, invalid("%s refers to one of config.providers, which are not supported; write the value itself", given)
			}
			p[name] = value
		case isLimited && !limit.values.MatchString(value):
			return nil, invalid("this value of %s is not supported; %s", name, limit.advice)
		case isLimited || harmless.MatchString(name):
		case security.MatchString(name):
			return nil, invalid("%s is not supported; remove it if the source can be reached without it", name)
		case all[protocol] == "" && prefixed.MatchString(name):
			return nil, invalid("%s is not a client's own name for a property; write security.protocol and the rest in lower case, with dots and no prefix", name)
		}
	}
	if p[protocol] == "" {
		for _, name := range slices.Sorted(maps.Keys(p)) {
			if name != clientID {
				return nil, invalid("%s is set and security.protocol is not; set that to SSL, SASL_SSL or SASL_PLAINTEXT", name)
			}
		}
		return p, nil
	}
	p[protocol] = strings.ToUpper(p[protocol])
	if !slices.Contains([]string{"PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"}, p[protocol]) {
		return nil, invalid("security.protocol must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL, with no quotes or comment on its line")
	}
	return p, nil
}

func (p props) usesTLS() bool { return strings.HasSuffix(p[protocol], "SSL") }

func (p props) usesSASL() bool { return strings.HasPrefix(p[protocol], "SASL") }
