use super::*;

fn find_secret_values(name: &str, text: &str) -> Vec<String> {
    let secrets = Secrets::new(detection::find_secrets(name, text).into_iter());
    secrets
        .entries
        .into_iter()
        .map(|secret| secret.value)
        .collect()
}

#[test]
fn secrets_are_detected_in_common_formats() {
    for (name, text) in [
        (".env", "A=1\r\nexport API_KEY=abcd1234 # mine\r\n"),
        (".env", "SECRET_KEY_BASE = 'abcd1234'\n"),
        (".env", "DATABASE_URL=postgres://me:abcd1234@db:5432/app\n"),
        (".npmrc", "//example.com/:_authToken=abcd1234\n"),
        ("a.json", r#"{"db":{"port":"5432","password":"abcd1234"}}"#),
        ("a.yml", "db:\n  password: abcd1234\n"),
        ("master.key", "abcd1234\n"),
        (".env", "CONN=\"Server=db;Password=abcd1234;Encrypt=true\""),
        (
            "JDBC_URL",
            "jdbc:postgresql://h/db?password=abcd1234&user=a",
        ),
        (".env", r#"ACCOUNT='{"client_secret":"abcd1234"}'"#),
        ("JAVA_OPTS", "-Xmx1g -Ddb.password=abcd1234 -server"),
        (".env", "DB_PASSWORD_STAGING=abcd1234"),
        (".env", "STRIPE_SECRET_KEY_EU_2=abcd1234"),
        (".env", "DBPASS=abcd1234"),
    ] {
        assert_eq!(find_secret_values(name, text), ["abcd1234"], "{text}");
    }
    for (text, value) in [
        ("A_PASSWORD=p4{abcd1234", "p4{abcd1234"),
        ("A_PASSWORD=it'sabcd1234", "it'sabcd1234"),
        ("A_PASSWORD=my abcd1234 # mine", "my abcd1234"),
        (r#"A_PASSWORD="ab\"abcd1234""#, "ab\"abcd1234"),
        (
            "A=https://madeUpToken0123456789@host/a",
            "madeUpToken0123456789",
        ),
    ] {
        assert!(
            find_secret_values(".env", text).contains(&value.into()),
            "{text}"
        );
    }
    let key = "-----BEGIN PRIVATE KEY-----\r\nmadeUpLineOfAKeyFile\r\n-----END PRIVATE KEY-----";
    assert_eq!(find_secret_values("id", key), ["madeUpLineOfAKeyFile"]);
}

#[test]
fn non_secret_values_are_not_detected() {
    let text = "USE_TOKEN=true\nPORT=54321\nDB_PASSWORD=postgres\nSSH_KEY=/home/me/.ssh/id_ed25519\n\
        PWD=/Work/app1\nMAX_TOKENS=10000000\nPUBLIC_KEY=abcd1234\nAPI_KEY=${OTHER_KEY_1}\n\
        TOKEN_FILE=token123.txt\nURL=http://localhost:8080/a@b\nGIT_CONFIG_KEY_0=commit.gpgSign.x1\n\
        AWS_KEY_ID=abcd1234\nPROXY_BYPASS=host1.example\nREMOTE=ssh://git@host/a\nauth: {user: abcd1234}\n";
    assert_eq!(find_secret_values(".env", text), [""; 0]);
}

#[test]
fn stream_masking_is_independent_of_chunk_boundaries() {
    let content = "A_KEY=abab1212\nB_KEY=abab1212ab34\nC_KEY=12abab12\n";
    let secrets = Secrets::new(detection::find_secrets(".env", content).into_iter());
    for seed in 0..500 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let words = ["ab", "12", "34", "abab1212", " "];
        let text: String = (0..20)
            .map(|_| words[rng.usize(..5)])
            .chain(["."])
            .collect();
        let mut stream = StreamMasker::default();
        let mut stored = Vec::new();
        for bytes in text.as_bytes().chunks(rng.usize(1..12)) {
            let chunk = stream.push_chunk_with_secrets(&secrets, bytes);
            assert!(!chunk.live.is_empty(), "seed {seed}");
            stored.extend(chunk.stored);
        }
        assert_eq!(stored, *secrets.mask_bytes(text.as_bytes()), "seed {seed}");
    }
}

#[test]
fn masking_with_hash_keeps_distinct_secrets_distinct() {
    let [first, second] = ["first-made-up-1", "second-made-up-2"].map(|value| {
        register_environment_secrets([("SAME_TOKEN".into(), value.into())]);
        format!("curl -u {value}")
    });
    assert_eq!(mask_secrets(&first), mask_secrets(&second));
    assert_ne!(
        mask_secrets_with_hash(&first),
        mask_secrets_with_hash(&second)
    );
    assert_eq!(
        mask_secrets_with_hash(&first),
        mask_secrets_with_hash(&first)
    );
    assert!(!mask_secrets_with_hash(&first).contains("made-up"));
    assert_eq!(mask_secrets_with_hash("ls"), "ls");
}
