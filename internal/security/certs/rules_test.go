package certs_test

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"testing"

	"github.com/oncelog/oncelog/internal/security/certs"
)

func FuzzRules(f *testing.F) {
	const kafkas = `RULE:^CN=(.*?),OU=ServiceUsers.*$/$1/, RULE:^CN=(.*?),OU=(.*?),O=(.*?),L=(.*?),ST=(.*?),C=(.*?)$/$1@$2/L, RULE:^.*[Cc][Nn]=([a-zA-Z0-9.]*).*$/$1/U, DEFAULT`
	for _, c := range [][3]string{
		{kafkas, "CN=kafka1,OU=ServiceUsers,O=Unknown", "kafka1"},
		{kafkas, "CN=Duke,OU=Admin,O=Sun,L=x,ST=y,C=US", "duke@admin"},
		{kafkas, "cn=duke,ou=x", "DUKE"},
		{kafkas, "OU=x", "OU=x"},
		{`RULE:CN=(\w+)/$1_svc\/\$1/`, "CN=ann", "ann_svc/$1"},
		{`RULE:CN=(?<who>\w+)/${who}/`, "CN=ann", "ann"},
		{`RULE:CN=(\w+)/$1/`, "CN=ann,O=other", "no match"},
		{`RULE:CN=ann|CN=bob/x/`, "CN=ann,O=other", "no match"},
		{`RULE:a)|(b/x/`, "", "invalid"}, {`RULE:(a)/$2/`, "", "invalid"}, {`RULE:(a)/$/`, "", "invalid"},
		{`RULE:a/b`, "", "invalid"}, {`RULE:a/b/X`, "", "invalid"}, {"default", "", "invalid"}, {"", "", "invalid"},
	} {
		got := "invalid"
		if rules, err := certs.ParseMapping(c[0]); err == nil {
			if got, err = rules.Apply(c[1]); err != nil {
				got = "no match"
			}
		}
		if got != c[2] {
			f.Errorf("%s makes %q of %s, want %q", c[0], got, c[1], c[2])
		}
		f.Add(c[0], c[1])
	}
	f.Fuzz(func(t *testing.T, text, subject string) {
		rules, err := certs.ParseMapping(text)
		if (err == nil) == (len(rules) == 0) {
			t.Fatalf("%d rules and %v", len(rules), err)
		}
		if name, err := rules.Apply(subject); err != nil && name != "" {
			t.Fatalf("the name %q and %v", name, err)
		}
	})
}

// The spellings are those of Java's X500Principal.getName, which Kafka uses.
func FuzzSubject(f *testing.F) {
	type set = pkix.RelativeDistinguishedNameSET
	cn, o, ou := asn1.ObjectIdentifier{2, 5, 4, 3}, asn1.ObjectIdentifier{2, 5, 4, 10}, asn1.ObjectIdentifier{2, 5, 4, 11}
	dc, email := asn1.ObjectIdentifier{0, 9, 2342, 19200300, 100, 1, 25}, asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 9, 1}
	for want, subject := range map[string]pkix.RDNSequence{
		`CN=ann,O=Shop\, Inc.,DC=com`:           {set{{Type: dc, Value: "com"}}, set{{Type: o, Value: "Shop, Inc."}}, set{{Type: cn, Value: "ann"}}},
		`O=b,CN=Zoë`:                            {set{{Type: cn, Value: "Zoë"}}, set{{Type: o, Value: "b"}}},
		`CN=a+OU=b`:                             {set{{Type: cn, Value: "a"}, {Type: ou, Value: "b"}}},
		`CN=\ \ a\=b \#\+\<\>\;\"\\\ `:          {set{{Type: cn, Value: `  a=b #+<>;"\ `}}},
		`1.2.840.113549.1.9.1=#1603614062,CN=a`: {set{{Type: cn, Value: "a"}}, set{{Type: email, Value: asn1.RawValue{Tag: asn1.TagIA5String, Bytes: []byte("a@b")}}}},
	} {
		der, err := asn1.Marshal(subject)
		if err != nil {
			f.Fatal(err)
		}
		if got, err := certs.Subject(&x509.Certificate{RawSubject: der}); got != want {
			f.Errorf("got %s and %v, want %s", got, err, want)
		}
		f.Add(der)
	}
	f.Fuzz(func(t *testing.T, der []byte) {
		if name, err := certs.Subject(&x509.Certificate{RawSubject: der}); err != nil && name != "" {
			t.Fatalf("the name %q and %v", name, err)
		}
	})
}
