package auth

import (
	"crypto/pbkdf2"
	"crypto/subtle"
	"strings"
	"testing"

	"github.com/xdg-go/scram"
)

func TestScramAgainstAnotherImplementation(t *testing.T) {
	for _, m := range Mechanisms {
		g := authenticatorOf(map[string]*User{"ann": quickUser(t, "ann", "right", m)})
		for _, c := range []struct {
			user, password, acting string
			want                   bool
		}{{"ann", "right", "", true}, {"ann", "right", "ann", true}, {"ann", "wrong", "", false}, {"bob", "right", "", false}} {
			client, _ := scram.HashGeneratorFcn(m.Hash).NewClient(c.user, c.password, c.acting)
			talk := client.NewConversation()
			first, _ := talk.Step("")
			s, err := g.BeginScram(m, first)
			if err != nil {
				t.Fatal(err)
			}
			last, _ := talk.Step(s.Challenge)
			answer, right := s.Finish(last)
			if _, _ = talk.Step(answer); right != c.want || talk.Valid() != c.want {
				t.Errorf("%s, %+v: the server says %v, and the client %v", m, c, right, talk.Valid())
			}
			again, _ := g.BeginScram(m, first)
			if _, right := again.Finish(last); right {
				t.Errorf("%s: a token works twice", m)
			}
		}
	}
}

func TestScramTakesOnlyItsOwnNonceAndHeader(t *testing.T) {
	ann := quickUser(t, "ann", "right", SHA256)
	salted, _ := pbkdf2.Key(SHA256.Hash, "right", []byte("salt"), IterationsMin, 32)
	for signed, want := range map[string]bool{
		"c=biws,r=NONCES": true, "c=biws,r=abcNONCES": true, "c=biws,r=NONCES,x=y": true,
		"c=biws,r=abc": false, "c=biws,r=xNONCES": false, "c=eSws,r=NONCES": false, "r=NONCES": false,
	} {
		s, _ := authenticatorOf(map[string]*User{"ann": ann}).BeginScram(SHA256, "n,,n=ann,r=abc")
		token, proof := strings.Replace(signed, "NONCES", s.nonces, 1), SHA256.mac(salted, "Client Key")
		subtle.XORBytes(proof, proof, SHA256.mac(ann.Credentials[SHA256].StoredKey, "n=ann,r=abc,"+s.Challenge+","+token))
		if _, right := s.Finish(token + ",p=" + base64Of(proof)); right != want {
			t.Errorf("%s is taken: %v", signed, right)
		}
	}
	for _, first := range []string{"", "p=tls-unique,,n=ann,r=abc", "n,a=root,n=ann,r=abc", "n,,m=x,n=ann,r=abc", "n,,n=ann,r="} {
		if _, err := authenticatorOf(nil).BeginScram(SHA256, first); err == nil {
			t.Errorf("%q is taken", first)
		}
	}
}

func FuzzScram(f *testing.F) {
	g := authenticatorOf(map[string]*User{"ann": quickUser(f, "ann", "right", SHA256)})
	f.Add("n,,n=ann,r=abc", "c=biws,r=NONCES,p="+base64Of(make([]byte, 32)))
	f.Fuzz(func(t *testing.T, first, last string) {
		if s, err := g.BeginScram(SHA256, first); err == nil {
			if _, right := s.Finish(strings.Replace(last, "NONCES", s.nonces, 1)); right {
				t.Fatal("a login without the password")
			}
		}
	})
}
