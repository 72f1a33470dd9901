use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// Each `§` is a secret.
const FORMS: &[&str] = &[
    r#"POST /v1/release {"user":"ops","password":"§"}: 502"#,
    r#"{"client_secret": "§", "ttl": 3}"#,
    r#"{"auths":{"r.io":{"auth":"§"}}}"#,
    r#"{'api_key': '§', 'id': 1} [('token', '§')]"#,
    r#"{"secrets":{"a":"§","b":["§"]},"id":1}"#,
    r#"{"data":{"a":"§"},"kind":"Secret"}"#,
    r#"[{"name":"DB_PASSWORD","value":"§"},{"value":"§","name":"TOKEN"}]"#,
    r#"{"csi.storage.k8s.io/serviceAccount.tokens":"§"}"#,
    "config:\n  user: ops\n  password: § §\n  port: 1",
    "a:\n  userKey: |\n    §\n\n    §\n  port: 1",
    "stringData:\n  a: §\n  b: §\nport: 1",
    "env:\n- name: API_TOKEN\n  value: §\n- name: PORT",
    "login failed with password: § for ops",
    "bad token: §: 401",
    "map[password:§ user:ops] map[a:b secretAccessKey:§]",
    "{User:ops Password:§ § Host:db} &Login{Token:§,Host:db,}",
    "Secrets:map[a:§ b:§] Readonly:false",
    r#"csi.Request{Secrets:map[string]string{"a":"§"}, Id:"v"}"#,
    r#"T{Credentials:map[string]interface {}{"a":"§"}, Key2:(*string)(nil)}"#,
    "[{Name:DB_PASS Value:§ ValueFrom:nil}] [{DB_PASSWORD § nil}]",
    "with secrets map[a:§] for v",
    r#"volume_id:"v" secrets:{key:"a" value:"§"} secrets:<key:"b" value:"§" > readonly:true"#,
    r#"secrets { key: "a" value: "§" } volume_context:{key:"adminKey" value:"§"}"#,
    "Authorization: Bearer §: 503",
    "authorization: § Accept: a",
    "Proxy-Authorization: Custom § was sent",
    r#"Authorization: Digest username="§", response="§" was sent"#,
    "GET /\r\nX-Api-Key: §\r\nCookie: a=§; b=§\r\nHost: h",
    "map[Authorization:[Bearer §] Accept:[a] X-Auth-Token:[§]]",
    r#"http.Header{"Cookie":[]string{"a=§"}, "Accept":[]string{"a"}}"#,
    "sent Bearer § to h",
    "auth: password: § with API key: § and --key §",
    r#"{"key":"§","password":" §"} {password: § §, user: ops}"#,
    r"&quot;password&quot;:&quot;§&quot; \x22token\x22:\x22§\x22",
    "mount --password § --token=§ -secret '§' --ro",
    r#"["cli", "--api-key", "§"] curl -u ops:§ h"#,
    "iscsiadm -n node.session.auth.password -v § failed",
    "-o user=ann,password=§,ro,pass2=§ x",
    r#"Get "https://h/c?sv=1&sig=§&X-Amz-Signature=§&X-Amz-Security-Token=§": EOF"#,
    "https://h/?next=a%3Ftoken%3D§%26b%3D1",
    "AccountName=a;AccountKey=§;Password=§ §;Port=1",
    "host=db password='§ §' port=1\nsecret_key = §\n",
    "//§:§@files/share a://h/x,redis://:§@db:6379/1",
    "dial ops:§@tcp(db:3306)/a and ops:§@db:5432",
    "<Password>§</Password> password \"§\" was refused",
    "got eyJhbGciOiJSUzI1NiJ9.§.§ back",
    "read -----BEGIN RSA PRIVATE KEY-----\n§\n§\n-----END RSA PRIVATE KEY----- twice",
];

const ORDINARY: &[&str] = &[
    "/dev/mapper/vg-data",
    "10.0.0.7:/export/a@b",
    "//files/share@2",
    "admin@3f2a.cephfs=/volumes",
    "10.0.0.1@tcp:10.0.0.2@tcp:10.0.0.3@tcp:/lustre",
    "pulling https://registry:5000/app@sha256:abc and r.io/vault-token:1.2@sha256:12ab",
    "password= is empty",
    r#"context:{key:"region1" value:"a"} --key /etc/tls.key for key: sha256:12ab"#,
    r#"MountVolume.SetUp failed for volume "token" : secret "db-password" not found"#,
    r#"for volume "secret" (UniqueName: "kubernetes.io/secret/7c1-secret") pod "7c1": busy"#,
    r#"Operation for "{volumeName:kubernetes.io/secret/7c1-token podName:7c1 nodeName:}" failed"#,
    "unlinkat /var/lib/kubelet/pods/7c1/volumes/kubernetes.io~secret/token: device or resource busy",
    "remove /pods/7c1/volumes/kubernetes.io~secret: directory not empty",
    "umount: /pods/7c1/volumes/kubernetes.io~secret/db-password: target is busy.",
    r"remove c:\pods\7c1\volumes\kubernetes.io~secret\api-key: Access is denied.",
    r#"failed to fetch token: Post "https://h/serviceaccounts/a/token": dial tcp auth:443: i/o timeout"#,
    r#"failed to fetch token: serviceaccounts "a" not found"#,
    "error getting credentials: rpc error: code = Unavailable desc = invalid password: EOF",
    "failed to fetch anonymous token: 401 Unauthorized",
    r#"object "shop"/"api-secret": couldn't sync secret cache: timed out"#,
    r#"User "system:serviceaccount:vault-token:default" cannot get resource "secrets""#,
    "unmounted volumes=[token secret], unattached volumes=[password]",
    r#"{"key":"node.kubernetes.io/not-ready","value":"x","topologyKey":"zone","secretName":"a"}"#,
    "{Password: Host:db Secret:nil Token:<nil> Secrets:map[] AutomountServiceAccountToken:false}",
    r#"flag --password is required; Bearer realm="h"; Basic authentication; --token --ro"#,
    r#""Could not get token:" err="no password=" pod="shop/web""#,
];

/// As Go's `%q` would.
fn quoted(text: &str) -> String {
    format!("err={}", serde_json::to_string(text).unwrap())
}

fn depths(text: &str) -> impl Iterator<Item = String> {
    std::iter::successors(Some(text.to_owned()), |text| Some(quoted(text))).take(4)
}

#[test]
fn a_secret_goes_in_every_form_and_at_every_depth_of_quoting() {
    for form in FORMS {
        for text in depths(&format!("{} and so on", form.replace('§', "s3same"))) {
            let masked = mask_credentials(&text);
            assert!(!masked.contains("s3same"), "{masked}");
            assert!(masked.contains("and so on"), "{masked}");
        }
    }
}

#[test]
fn what_stands_around_a_secret_stays() {
    for (text, expected) in [
        ("redis://:p@ss/w@rd@db:6379/1", "redis://***@db:6379/1"),
        (
            "user=ann,password=hünter,ro x",
            "user=ann,password=***,ro x",
        ),
        ("password=a&b;c,D1 x", "password=*** x"),
        ("AccountKey=a/b==;x=1", "AccountKey=***;x=1"),
        (r"h?sig=a%3D\u0026se=1", r"h?sig=***\u0026se=1"),
        ("s3://a:key=b@h,secret=c", "s3://***,secret=***"),
        (r#"{"token":"a\" b\\","c":1}"#, r#"{"token":"***\\","c":1}"#),
        (r#"{"password":123,"c":1}"#, r#"{"password":***,"c":1}"#),
        ("password: 'it''s' c", "password: '***' c"),
        ("{Password:a}b c Host:h}: no", "{Password:*** Host:h}: no"),
        (
            "Authorization: Basic YTpi: 503",
            "Authorization: Basic ***: 503",
        ),
        ("a:\n  token: b c\n  d: e", "a:\n  token: ***\n  d: e"),
        (r#"{"key":"Zk3PqW9xLm2Vt8RbYc"}"#, r#"{"key":"***"}"#),
        (r#"cut {"password":"abc de"#, r#"cut {"password":"***"#),
    ] {
        assert_eq!(mask_credentials(text), expected);
    }
}

#[test]
fn kubelets_own_words_are_left_alone() {
    for text in ORDINARY.iter().flat_map(|text| depths(text)) {
        assert_eq!(mask_credentials(&text), text);
    }
}

/// A rule that read the rest of the text for each of these pieces would never finish.
#[test]
fn repetition_does_not_slow_it_down() {
    for piece in PIECES
        .iter()
        .chain(&["token:", "a@//", "key:", "value:x name:a "])
    {
        mask_credentials(&piece.repeat(200_000 / piece.len()));
    }
}

const PIECES: &[&str] = &[
    "password",
    "token",
    "key",
    "name",
    "value",
    "Authorization",
    "Cookie",
    "Bearer",
    "--token",
    "secrets",
    "map[",
    "-u",
    "eyJ",
    "://",
    "@",
    "=",
    ":",
    ": ",
    " ",
    "\n",
    "\n  ",
    "\"",
    "'",
    "\\",
    "\\\"",
    "\\n",
    "%3D",
    "{",
    "}",
    "[",
    "]",
    "<",
    ">",
    "(",
    ")",
    ",",
    ";",
    "&",
    "|",
    "/",
    "***",
    "a1",
    "not",
    "é",
    "-----BEGIN PRIVATE KEY-----",
];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 5000, ..ProptestConfig::default() })]

    #[test]
    fn masking_twice_changes_nothing(pieces in prop::collection::vec(prop::sample::select(PIECES), 0..40)) {
        let text = pieces.concat();
        let once = mask_credentials(&text);
        prop_assert_eq!(&mask_credentials(&once), &once);
    }

    #[test]
    fn no_part_of_a_quoted_secret_is_left(secret in "[!-~][ -~]{0,12}", depth in 0..4_usize) {
        let object = serde_json::json!({"password": format!("{secret}§"), "user": "ops"});
        let text = depths(&object.to_string()).nth(depth).unwrap();
        let masked = mask_credentials(&text);
        prop_assert!(!masked.contains('§') && masked.contains("ops"), "{}", masked);
    }

    #[test]
    fn a_secret_that_is_cut_off_is_masked_too(form in prop::sample::select(&FORMS[..30]), end in 0..120_usize) {
        let text = form.replace('§', "s3same");
        let is_named_later = text.contains("\"kind\"") || text.contains("\"TOKEN\"");
        let masked = mask_credentials(&text[..end.min(text.len())]);
        prop_assert!(is_named_later || !masked.contains("s3"), "{}", masked);
    }
}
