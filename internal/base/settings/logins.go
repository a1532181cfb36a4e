package settings

// Logins are a node's settings for tokens, client certificates and re-authentication.
type Logins struct {
	ClientAuth     string // "none", "requested" or "required"
	ClientCAFile   string
	PrincipalRules string

	KeysURL          string
	KeysRefreshMs    int64
	Issuer           string
	Audiences        []string
	NameClaim        string
	ClockSkewSeconds int

	ReauthMs int64
}

var loginsTable = table[Broker]{
	choice("ssl.client.auth", []string{"none", "requested", "required"}, "Whether clients may (`requested`) or must (`required`) show a [certificate](security.md#client-certificates), which logs them in.",
		func(b *Broker, word string) { b.Logins.ClientAuth = word }),
	verbatim("ssl.truststore.location", "", "The PEM file of the authorities that sign clients' certificates.",
		func(b *Broker) *string { return &b.Logins.ClientCAFile }),
	choice("ssl.truststore.type", []string{"PEM"}, "The format of that file. There is no other.", func(*Broker, string) {}),
	verbatim("ssl.principal.mapping.rules", "DEFAULT", "How a certificate's subject becomes a user's name. `DEFAULT` keeps all of it.",
		func(b *Broker) *string { return &b.Logins.PrincipalRules }),

	verbatim("sasl.oauthbearer.jwks.endpoint.url", "", "The address of the keys that sign [tokens](security.md#oauth-tokens): `https`, `file`, or `http` on loopback.",
		func(b *Broker) *string { return &b.Logins.KeysURL }),
	long("sasl.oauthbearer.jwks.endpoint.refresh.ms", 3600_000, 1, "How often those keys are fetched, and so how long a withdrawn one may still serve.",
		func(b *Broker) *int64 { return &b.Logins.KeysRefreshMs }),
	verbatim("sasl.oauthbearer.expected.issuer", "", "What a token's `iss` must be. OAuth requires it.",
		func(b *Broker) *string { return &b.Logins.Issuer }),
	strs("sasl.oauthbearer.expected.audience", "A token's `aud` must hold one of these. OAuth requires it.",
		func(b *Broker) *[]string { return &b.Logins.Audiences }),
	verbatim("sasl.oauthbearer.sub.claim.name", "sub", "The claim that names a token's user.",
		func(b *Broker) *string { return &b.Logins.NameClaim }),
	integer("sasl.oauthbearer.clock.skew.seconds", 30, 0, "How far ahead of this node's clock a token may begin. It does not put off a token's expiry.",
		func(b *Broker) *int { return &b.Logins.ClockSkewSeconds }),

	long("connections.max.reauth.ms", 0, 0, "How long a SASL login lasts before the client must log in again. 0 is no limit but a token's own.",
		func(b *Broker) *int64 { return &b.Logins.ReauthMs }),
}

// verbatim is a setting whose text is checked where it is used.
func verbatim[T any](name, value, doc string, field func(*T) *string) def[T] {
	return def[T]{Info{Name: name, Type: TypeString, Default: value, Doc: doc}, func(into *T, text string) (string, error) {
		*field(into) = text
		return text, nil
	}}
}
